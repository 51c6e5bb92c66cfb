#include "offload/upkeep.h"

#include <errno.h>

#include "base/clock.h"
#include "base/failure.h"
#include "netfilter/offloads.h"
#include "offload/settings.h"
#include "tables/routes.h"
#include "worker/worker.h"

/*
 * Each entry is visited once per round, in short turns. With very many entries a round takes longer, so that
 * the main thread still has time for the twins.
 */
enum { ROUND_MICROSECONDS = 2000000, VISITS_PER_TURN = 128, TURN_MICROSECONDS_MIN = 3000 };

static sd_event_source *timer;
static struct offload *ended[VISITS_PER_TURN];
static unsigned ended_count;

static uint64_t turns_per_round(void)
{
    return offloads.count / VISITS_PER_TURN + 1;
}

static uint64_t turn_microseconds(void)
{
    return RTE_MAX(ROUND_MICROSECONDS / turns_per_round(), (uint64_t)TURN_MICROSECONDS_MIN);
}

bool offload_renew(const struct conntrack *flow)
{
    uint32_t seconds = offload_lifetime(flow);
    uint32_t two_rounds = 2 * turns_per_round() * turn_microseconds() / US_PER_S + 1;

    return seconds > 0 && conntrack_renew(flow, RTE_MAX(seconds, two_rounds)) == 0;
}

static void visit(struct offload *offload)
{
    struct offload_details *details = offload_details(offload);
    uint64_t packets = atomic_load_explicit(&offload->packets, memory_order_relaxed);
    struct conntrack flow;
    int error = conntrack_get(&details->before, details->zone, &flow);

    if (error == ENOENT || (!error && flow.id != details->conntrack_id))
        ended[ended_count++] = offload;
    else if (error || offload_lifetime(&flow) == 0 ||
             (packets != details->packets_reported && offload_state(offload) == OFFLOAD_ACTIVE &&
              !offload_renew(&flow)))
        offload_set_state(offload, OFFLOAD_INACTIVE);
    details->packets_reported = packets;
}

static void remove_ended(void)
{
    for (unsigned i = 0; i < ended_count; i++)
        offload_unlist(ended[i]);
    workers_refresh();
    while (ended_count > 0)
        offload_free(ended[--ended_count]);
}

static int take_turn(sd_event_source *source, uint64_t time, void *unused)
{
    static uint32_t number;

    for (unsigned left = RTE_MIN(offloads.count, (uint32_t)VISITS_PER_TURN); left > 0;) {
        number = number + 1 < offloads.end ? number + 1 : 1;
        if (offload_at(number)) {
            visit(offload_at(number));
            left--;
        }
    }
    if (ended_count > 0)
        remove_ended();
    offload_upkeep_resume();
    return 0;
}

int offload_upkeep_init(sd_event *loop)
{
    if (sd_event_add_time(loop, &timer, CLOCK_MONOTONIC, 0, TURN_MICROSECONDS_MIN / 4, take_turn, NULL) < 0)
        return FAIL("cannot set up the event loop");
    return 0;
}

void offload_upkeep_resume(void)
{
    if (offloads.count > 0 && sd_event_source_get_enabled(timer, NULL) == 0) {
        sd_event_source_set_time_relative(timer, turn_microseconds());
        sd_event_source_set_enabled(timer, SD_EVENT_ONESHOT);
    }
}

void offload_watch(const struct rte_mbuf *packet)
{
    struct headers headers;
    struct tuple before;

    if (offloads.count == 0)
        return;
    headers_parse(&headers, packet_data(packet), packet->data_len);
    if (!(headers_open_or_close(&headers) || headers.is_fragment) ||
        !tuple_of(&before, &headers, packet->data_len, packet_link(packet)->vrf->number))
        return;

    struct offload *offload = offload_find(&before);
    if (!offload)
        return;
    offload_set_state(offload, OFFLOAD_INACTIVE);
    offload_details(offload)->has_fragments |= headers.is_fragment;

    /* Linux must also see the answer to a SYN, FIN or RST, so the other direction goes back to it too. */
    const struct tuple answer = tuple_reversed(&offload_details(offload)->after);
    struct offload *opposite = headers.is_fragment ? NULL : offload_find(&answer);
    if (opposite)
        offload_set_state(opposite, OFFLOAD_INACTIVE);
}

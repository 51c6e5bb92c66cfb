#include "spread/ethernet_telling.h"

#include "base/counters.h"
#include "base/failure.h"
#include "framing/messages.h"
#include "packet/inbox.h"
#include "spread/shares.h"
#include "tables/neighbours.h"

enum { TICK_MICROSECONDS = 1000, MESSAGES_PER_TICK = 128 };

/* A round goes by the table's buckets, because neighbours may come and go between two ticks. */
static struct round {
    uint32_t next_bucket, buckets_left;
} rounds[LINK_MAX];

static sd_event_source *timer;

static void run_soon(void)
{
    sd_event_source_set_time_relative(timer, TICK_MICROSECONDS);
    sd_event_source_set_enabled(timer, SD_EVENT_ONESHOT);
}

unsigned ethernet_tell(const struct link *link, struct rte_ether_addr host)
{
    const struct router_addresses *balanced = shares_addresses(link);
    unsigned sent = 0;

    for (unsigned place = 0; link->up && place < balanced->count; place++) {
        if (shares_allow(link, balanced->addresses[place], &host)) {
            count(EVENT_shares_told);
            send_announcement(link, host, balanced->addresses[place]);
            sent++;
        }
    }
    return sent;
}

void ethernet_tell_everyone(const struct link *link)
{
    rounds[link->number].buckets_left = 1U << neighbours.bits;
    run_soon();
}

static void go_on(const struct link *link, struct round *round)
{
    const unsigned room = RTE_MIN((unsigned)MESSAGES_PER_TICK, inbox_spare_room(link->poller));

    for (unsigned sent = 0; sent < room && round->buckets_left > 0; round->buckets_left--) {
        round->next_bucket %= 1U << neighbours.bits;
        for (struct index_entry *each = neighbours.buckets[round->next_bucket++]; each; each = each->next)
            if (each->scope == link->number)
                sent += ethernet_tell(link, ((struct neighbour *)each)->mac);
    }
    if (round->buckets_left > 0)
        run_soon();
}

static int on_tick(sd_event_source *source, uint64_t time, void *unused)
{
    LINK_FOREACH (link)
        if (link->kind == LINK_ETHERNET)
            go_on(link, &rounds[link->number]);
    return 0;
}

int ethernet_telling_init(sd_event *loop)
{
    if (sd_event_add_time(loop, &timer, CLOCK_MONOTONIC, 0, TICK_MICROSECONDS / 4, on_tick, NULL) < 0)
        return FAIL("cannot make a timer");
    return 0;
}

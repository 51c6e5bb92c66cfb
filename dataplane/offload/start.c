#include "offload/start.h"

#include "base/counters.h"
#include "base/failure.h"
#include "base/quota.h"
#include "netfilter/offloads.h"
#include "netfilter/punt.h"
#include "netfilter/vrf_rules.h"
#include "offload/heavy.h"
#include "offload/settings.h"
#include "offload/upkeep.h"
#include "tables/rcu.h"
#include "tables/routes.h"
#include "twin/twin.h"
#include "worker/worker.h"

/* Heavy flows are gathered for this long, so that several share the visits of the workers. */
enum { GATHER_MICROSECONDS = 3000, ACCURACY_MICROSECONDS = 1000 };

struct start {
    struct conntrack flow;
    struct tuple before, after;
    uint16_t ingress, egress, home;
    struct offload *offload;
};

static struct start starts[HEAVY_MAX];
static unsigned start_count;
static sd_event_source *timer;

static bool has_room(const struct start *start)
{
    return table_has_room(2 * offload_settings.flow_limit, offloads.count, offloads_count_in(start->home));
}

/* A packet that leaves in the default VRF is a tenant's if it has an address of that tenant's pool. */
static const struct vrf *home_of(const struct tuple *after)
{
    return (after->vrf == 0 ? vrf_with_pool(after->source) : NULL) ?: &vrfs[after->vrf];
}

/* Fills in `start` from conntrack and the routes, and returns whether the flow may be offloaded. */
static bool prepare(struct start *start, const struct heavy *heavy)
{
    const struct tuple *after = &heavy->after;
    const struct vrf *home = home_of(after);
    const struct vrf_rules *rules = vrf_rules_of(home);
    struct tuple answer = tuple_reversed(after);

    if (!rules || rules->zone < 0 || conntrack_get(&answer, rules->zone, &start->flow) != 0 ||
        offload_lifetime(&start->flow) == 0)
        return false;
    answer.vrf = start->flow.reply.vrf;
    start->home = home->number;
    start->after = *after;
    start->before = tuple_equal(&start->flow.reply, &answer) ? start->flow.original : start->flow.reply;

    const struct link *ingress = route_lookup_beyond_throw(home, start->before.source)->link,
                      *egress = route_lookup_beyond_throw(home, after->destination)->link;
    /* If the route has just moved, the rules and the translation were those of another link. */
    if (!ingress || egress != &links[heavy->egress])
        return false;
    /* Only a packet for its pool may enter a tenant's VRF. Any other has come from inside, with a forged
     * source. */
    if (ingress->vrf != home && vrf_with_pool(start->before.destination) != home)
        return false;
    start->before.vrf = ingress->vrf->number;
    start->ingress = ingress->number;
    start->egress = egress->number;
    return true;
}

static bool is_of_this_flow(const struct offload *offload, const struct start *start)
{
    return offload_details(offload)->conntrack_id == start->flow.id &&
           tuple_equal(&offload_details(offload)->after, &start->after);
}

static bool needs_starting(const struct start *start)
{
    const struct offload *offload = offload_find(&start->before);

    if (!offload && !has_room(start)) {
        count(EVENT_offload_table_full);
        return false;
    }
    if (!offload || !is_of_this_flow(offload, start))
        return true;
    return !offload_details(offload)->has_fragments &&
           (offload_state(offload) != OFFLOAD_ACTIVE || offload_ingress(offload) != start->ingress ||
            offload->egress != start->egress);
}

/* An entry that is there already can be rewritten only once no worker uses it. */
static void rest_old_entries(void)
{
    bool has_any = false;

    for (const struct start *start = starts; start < starts + start_count; start++) {
        struct offload *offload = offload_find(&start->before);

        if (offload)
            offload_set_state(offload, OFFLOAD_INACTIVE);
        has_any |= offload != NULL;
    }
    if (has_any)
        workers_refresh();
}

/* Adds the entries in the state OFFLOAD_STARTING, which makes the workers hold their flows' packets. */
static void hold_packets(void)
{
    for (struct start *start = starts; start < starts + start_count; start++) {
        struct offload *offload = offload_find(&start->before);

        /* Conntrack may have led two heavy tuples to one entry, which the workers are reading by now. */
        if (offload && offload_state(offload) == OFFLOAD_STARTING) {
            start->offload = NULL;
            continue;
        }
        if (offload && !is_of_this_flow(offload, start)) {
            offload->packets = offload->bytes = 0;
            offload_details(offload)->packets_reported = 0;
            offload_details(offload)->has_fragments = false;
        }
        start->offload = offload = offload
                                       ?: has_room(start) ? offload_add(&start->before, start->home)
                                                          : NULL;
        if (!offload) {
            count(EVENT_offload_table_full);
            continue;
        }
        offload_details(offload)->conntrack_id = start->flow.id;
        offload_details(offload)->zone = start->flow.zone;
        offload_set_home(offload, start->home);
        offload_configure(offload, &start->after, start->ingress, start->egress);
        offload_set_state(offload, OFFLOAD_STARTING);
    }
    workers_refresh();
}

static void set_passing(void *passes)
{
    passes_starting_offloads = *(bool *)passes;
}

/* Each worker sends what it holds before the entries turn active, or its fast path would overtake that. */
static void release_packets(void)
{
    workers_visit(set_passing, &(bool){true});
    for (const struct start *start = starts; start < starts + start_count; start++) {
        if (start->offload && offload_state(start->offload) == OFFLOAD_STARTING) {
            offload_set_state(start->offload, OFFLOAD_ACTIVE);
            count(EVENT_offloads_started);
        }
    }
    workers_visit(set_passing, &(bool){false});
}

/* Offloads the flows that heavy.c has found since the last run. */
static int start_heavy_flows(sd_event_source *source, uint64_t time, void *unused)
{
    struct heavy found[HEAVY_MAX];
    unsigned count = heavy_take(found), new_count = 0;

    start_count = 0;
    for (unsigned i = 0; i < count; i++) {
        if (prepare(&starts[start_count], &found[i]) && needs_starting(&starts[start_count]))
            new_count += !offload_find(&starts[start_count++].before);
        else
            heavy_postpone(&found[i].after);
    }
    if (start_count == 0)
        return 0;

    struct offload_index *former = offloads_make_room(new_count);
    if (former)
        rcu_retire(former, offloads_free_index);
    rest_old_entries();
    hold_packets();
    twins_flush();
    /* Renew conntrack only now, because the flow's last packets through Linux would have undone it. */
    for (const struct start *start = starts; start < starts + start_count; start++)
        if (start->offload && offload_state(start->offload) == OFFLOAD_STARTING &&
            !offload_renew(&start->flow))
            offload_set_state(start->offload, OFFLOAD_INACTIVE);
    release_packets();
    rcu_reclaim();
    offload_upkeep_resume();
    return 0;
}

int offload_start_init(sd_event *loop)
{
    if (sd_event_add_time(loop, &timer, CLOCK_MONOTONIC, 0, ACCURACY_MICROSECONDS, start_heavy_flows, NULL) <
        0)
        return FAIL("cannot set up the event loop");
    return 0;
}

void offload_consider(const struct rte_mbuf *packet)
{
    if (heavy_count(packet)) {
        sd_event_source_set_time_relative(timer, GATHER_MICROSECONDS);
        sd_event_source_set_enabled(timer, SD_EVENT_ONESHOT);
    }
}

static void deactivate_if(bool (*is_meant)(const struct offload *offload, const void *argument),
                          const void *argument)
{
    /* Packets that the old rules accepted must not count toward an offload, so they are flushed first. */
    twins_flush();
    heavy_forget_all();
    for (uint32_t number = 1; number < offloads.end; number++)
        if (offload_at(number) && (!is_meant || is_meant(offload_at(number), argument)))
            offload_set_state(offload_at(number), OFFLOAD_INACTIVE);
}

void offloads_deactivate_all(void)
{
    deactivate_if(NULL, NULL);
}

static bool is_in_one_of(const struct offload *offload, const void *is_meant)
{
    return ((const bool *)is_meant)[offload_details(offload)->home];
}

void offloads_deactivate_vrfs(const bool is_meant[VRF_MAX])
{
    deactivate_if(is_in_one_of, is_meant);
}

static bool uses_link(const struct offload *offload, const void *link)
{
    return &links[offload_ingress(offload)] == link || &links[offload->egress] == link;
}

void offloads_deactivate_link(const struct link *link)
{
    deactivate_if(uses_link, link);
}

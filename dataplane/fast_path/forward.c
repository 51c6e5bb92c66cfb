/*
 * The fast path. Most packets need only a lower TTL and a new link header. A burst passes through a pipeline
 * of stages, which check its headers, look up its routes, and send it by the adjacencies that the slow path
 * has cached. A stage that only some setting needs runs only while that setting is in use.
 *
 * The fast path drops a packet only for a rate. It passes what it cannot handle to take_slow_path().
 */
#include "fast_path/forward.h"

#include "capture/capture.h"
#include "fast_path/groups.h"
#include "fast_path/lookup.h"
#include "fast_path/offloaded.h"
#include "fast_path/screen.h"
#include "fast_path/send.h"
#include "fast_path/syns.h"
#include "fast_path/versions.h"
#include "fit/mss_sessions.h"
#include "ip/adjacency.h"
#include "ip/check.h"
#include "ip/software_rss.h"
#include "netfilter/offloads.h"
#include "packet/prefetch.h"
#include "sharing/limit.h"
#include "slow_path/group.h"
#include "slow_path/local.h"
#include "slow_path/route.h"

void forward_packet(struct rte_mbuf *packet)
{
    if (packet->port & PACKET_FROM_TWIN)
        local_send(packet);
    else if (packet->port & PACKET_FOR_TWIN)
        local_deliver(packet);
    else if (packet->port & PACKET_HAS_EGRESS)
        group_resume(packet);
    else
        slow_path_route(packet);
}

/* Returns true for a valid IP packet. Any other packet is dropped or delivered to Linux. */
static bool admit(struct rte_mbuf *packet, rte_be16_t type)
{
    if (ethertype_is_ip(type))
        return ip_check(packet, type);
    local_deliver_other(packet, type);
    return false;
}

/* `slow` holds the packets that are still to take the slow path, of which this takes the one at `place`. */
static __rte_noinline void take_slow_path(const struct pipeline *pipeline, size_t place, packet_set slow)
{
    struct rte_mbuf *packet = pipeline_packet(pipeline, place);
    packet_set segments = slow & pipeline->tcp & ~packet_bit(place);

    /* The next segment would come too soon for memory to deliver it, so this names the one after. */
    segments &= segments - 1;
    if (segments)
        upcoming = (struct upcoming){pipeline->ips[first_packet(segments)],
                                     pipeline->lengths[first_packet(segments)]};
    counters.slow_path_packets++;
    if (admit(packet, pipeline->burst->metadata[place].type))
        forward_packet(packet);
    upcoming.length = 0;
}

/* Hands off the packets of costly flows to other workers, and keeps the rest in the burst. */
static __rte_noinline void apply_software_rss(struct burst *burst)
{
    unsigned kept = 0;

    for (unsigned place = 0; place < burst->count; place++) {
        struct rte_mbuf *packet = burst_packet(burst, place);

        if (admit(packet, burst->metadata[place].type) && !software_rss_handoff(packet))
            burst_set_from_mbuf(burst, kept++, packet, burst->metadata[place].type);
    }
    burst->count = kept;
}

/* Returns the packets whose adjacency is known already. */
static packet_set route(struct pipeline *pipeline)
{
    bool is_screened = false, is_punted = false;

    pipeline->vrf = pipeline_link(pipeline, 0)->vrf;
    PACKET_FOREACH (place, pipeline->link_samples) {
        const struct link *link = pipeline_link(pipeline, place);

        if (link->vrf != pipeline->vrf)
            pipeline->vrf = NULL;
        is_screened |= link->is_blocked | link->checks_reverse_path;
        is_punted |= link->punts;
    }
    if (unlikely(capture_count > 0))
        pipeline->eligible = pipeline->multicast = 0;
    if (is_screened)
        screen_by_link(pipeline);
    if (mss_sessions_exist())
        screen_mss_sessions(pipeline);
    if (is_punted && offloads.count > 0)
        rewrite_offloaded(pipeline);

    const packet_set known = look_up_routes(pipeline);
    if (is_punted)
        screen_punted(pipeline);
    if (multipaths_exist())
        choose_next_hops(pipeline, pipeline->eligible & ~known);
    return known;
}

/* Finds the outputs of these packets, and returns those that have none. */
static packet_set find_outputs(struct pipeline *pipeline, packet_set packets, packet_set known)
{
    if (packets & pipeline->eligible & ~known)
        look_up_adjacencies(pipeline, packets & pipeline->eligible);
    if (packets & pipeline->multicast)
        look_up_groups(pipeline, packets & pipeline->multicast);
    if (packets & pipeline->eligible & pipeline->syns)
        clamp_syns(pipeline, packets & pipeline->eligible & pipeline->syns);
    return with_output(pipeline, OUTPUT_NONE) | ~(pipeline->eligible | pipeline->multicast);
}

/*
 * Sends the packets one output at a time. No packet overtakes one that takes the slow path, since they may be
 * of the same flow.
 */
static void send_in_order(struct pipeline *pipeline, packet_set known)
{
    packet_set left = all_packets(pipeline->burst);

    while (left) {
        const unsigned revision = adjacencies->revision;
        const packet_set slow = find_outputs(pipeline, left, known);

        /* When the slow path writes or forgets an adjacency, the packets that are left need a new look-up. */
        while (left && revision == adjacencies->revision) {
            const size_t first = first_packet(left);
            const uint16_t output = pipeline->outputs[first];
            const packet_set before_slow = packets_before_first(slow & left) & left;
            const packet_set sent =
                before_slow ? send_to_output(pipeline, with_output(pipeline, output) & before_slow, output)
                            : 0;

            if (unlikely(!sent))
                take_slow_path(pipeline, first, slow & left);
            left &= ~(sent | packet_bit(first));
        }
        known = 0;
    }
}

void forward_handed_over(struct burst *burst)
{
    /* Vector code also reads the places that a burst leaves empty, so they must hold something. */
    static _Thread_local struct pipeline pipeline;

    if (burst->count == 0)
        return;
    adjacencies_update();
    pipeline.burst = burst;
    pipeline.offloaded = pipeline.detoured = 0;
    version_for(&pipeline)->check(&pipeline);
    send_in_order(&pipeline, route(&pipeline));
}

void forward_burst(struct burst *burst, bool may_use_rss)
{
    if (burst->count == 0)
        return;
    if (unlikely(atomic_load_explicit(&rates_exist, memory_order_relaxed)))
        limit_arriving(burst);
    if (may_use_rss && unlikely(software_rss_is_active()))
        apply_software_rss(burst);
    forward_handed_over(burst);
}

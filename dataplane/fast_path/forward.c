/*
 * The fast path. Most packets need only a lower TTL and a new link header. forward_batches() splits a burst
 * into batches, looks up one route for each, and sends it by the adjacency that the slow path cached for an
 * earlier packet. forward_offloads() does the same for offloaded flows.
 *
 * The fast path never drops a packet. It passes what it cannot handle to take_slow_path().
 */
#include "fast_path/forward.h"

#include "capture/capture.h"
#include "fast_path/batches.h"
#include "fast_path/offload_batches.h"
#include "ip/adjacency.h"
#include "ip/check.h"
#include "ip/hold.h"
#include "ip/multipath.h"
#include "ip/software_rss.h"
#include "netfilter/offloads.h"
#include "netfilter/punt_filters.h"
#include "packet/inbox.h"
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

static __rte_noinline void take_slow_path(const struct burst *burst, unsigned l3_offset,
                                          const struct batch *batch)
{
    for (unsigned place = batch->first; place < batch->first + batch->count; place++) {
        struct rte_mbuf *packet = burst_packet(burst, place, l3_offset);

        if (admit(packet, burst->metadata[place].type))
            forward_packet(packet);
    }
}

static __rte_always_inline const struct adjacency *find_adjacency(unsigned hop, const void *ip, bool is_ipv6)
{
    const struct adjacency *adjacency = &adjacencies->by_hop[hop];

    if (adjacency->kind != ADJACENCY_BY_DESTINATION)
        return adjacency;

    union address destination = is_ipv6 ? address_from_ipv6(&((const struct rte_ipv6_hdr *)ip)->dst_addr)
                                        : address_from_ipv4(((const struct rte_ipv4_hdr *)ip)->dst_addr);
    adjacency = adjacency_by_destination(hop, destination);
    return address_equal(adjacency->destination, destination) && adjacency->hop == hop ? adjacency : NULL;
}

static __rte_always_inline void decrement_ttls(struct span span, bool is_ipv6)
{
    for (unsigned i = 0; i < span.count; i++) {
        void *ip = head_ip_header(span.packets[i]) + span.l3_offset;

        if (is_ipv6)
            ((struct rte_ipv6_hdr *)ip)->hop_limits--;
        else
            ipv4_decrement_ttl(ip);
    }
}

/* All batches of a burst have these in common. */
struct arrival {
    struct burst *burst;
    unsigned l3_offset;
    link_set link;
    uint32_t generation;
    uint16_t flags; /* These flags are set on a packet that leaves the fast path. */
};

/*
 * Sends the batch, or hands it off to its peer's worker. Returns false, with the batch untouched, if there is
 * no valid adjacency, a packet is too large, or the queue cannot take it now.
 */
static __rte_always_inline bool send_by_adjacency(struct arrival arrival, const struct batch *batch,
                                                  unsigned hop, bool is_ipv6)
{
    const rte_be16_t type = is_ipv6 ? RTE_BE16(RTE_ETHER_TYPE_IPV6) : RTE_BE16(RTE_ETHER_TYPE_IPV4);
    const struct span span = {&arrival.burst->packets[batch->first], &arrival.burst->metadata[batch->first],
                              batch->count, batch->bytes, arrival.l3_offset};
    const struct adjacency *adjacency =
        find_adjacency(hop, head_ip_header(span.packets[0]) + span.l3_offset, is_ipv6);

    if (unlikely(!adjacency || adjacency->generation != arrival.generation ||
                 batch->longest > adjacency->mtu))
        return false;
    if (adjacency->kind == ADJACENCY_INFINIBAND) {
        if (unlikely(!send_queue_has_room(adjacency->infiniband.queue) ||
                     holds_include(adjacency->infiniband.peer)))
            return false;
        /* The verbs provider will read the address handle when the sends are posted. */
        rte_prefetch0(adjacency->infiniband.target.path);
        if (!(adjacency->bridged_from & arrival.link))
            decrement_ttls(span, is_ipv6);
        send_queue_add_span(adjacency->infiniband.queue, span, type, adjacency->infiniband.target);
    } else if (adjacency->kind == ADJACENCY_ETHERNET) {
        if (unlikely(!ethernet_make_room(adjacency->ethernet.queue, span.count)))
            return false;
        if (!(adjacency->bridged_from & arrival.link))
            decrement_ttls(span, is_ipv6);
        ethernet_send_span(adjacency->ethernet.link, adjacency->ethernet.queue, span,
                           adjacency->ethernet.macs, type);
    } else {
        for (unsigned i = 0; i < span.count; i++) {
            struct rte_mbuf *packet = burst_packet(arrival.burst, batch->first + i, span.l3_offset);
            packet->port |= arrival.flags;
            inbox_handoff(adjacency->worker, packet);
        }
        return true;
    }
    counters.events[EVENT_forwarded] += span.count;
    return true;
}

/*
 * Handles an eligible batch that send_by_adjacency() did not take. On a multipath route each packet chooses
 * its next hop, and may still find an adjacency. The others take the slow path.
 */
static __rte_noinline void forward_one_by_one(struct arrival arrival, const struct batch *batch,
                                              unsigned number)
{
    const struct next_hop *hop = &next_hops[number];

    for (unsigned place = batch->first; place < batch->first + batch->count; place++) {
        struct metadata *metadata = &arrival.burst->metadata[place];
        const struct batch one = {
            .first = place, .count = 1, .longest = metadata->length, .bytes = metadata->length};
        bool is_taken = false, is_detour = false;

        if (hop->type == ROUTE_MULTIPATH) {
            struct headers headers;

            headers_parse(&headers, head_ip_header(arrival.burst->packets[place]) + arrival.l3_offset,
                          metadata->length);
            is_taken = send_by_adjacency(arrival, &one,
                                         multipath_choose(hop, NULL, &headers, metadata->length, &is_detour) -
                                             next_hops,
                                         headers.is_ipv6);
        }
        counters.events[EVENT_detoured] += is_taken && is_detour;
        if (!is_taken) {
            metadata->port |= arrival.flags;
            take_slow_path(arrival.burst, arrival.l3_offset, &one);
        }
    }
}

/* Hands off the packets of costly flows to other workers, and keeps the rest in the burst. */
static __rte_noinline void apply_software_rss(struct burst *burst)
{
    unsigned kept = 0;

    for (unsigned place = 0; place < burst->count; place++) {
        struct rte_mbuf *packet = burst_packet(burst, place, 0);

        if (admit(packet, burst->metadata[place].type) && !software_rss_handoff(packet))
            burst_set_from_mbuf(burst, kept++, packet, burst->metadata[place].type);
    }
    burst->count = kept;
}

/*
 * Makes batches ineligible if their link is blocked or filtered, if a capture is running, or if they fail the
 * reverse path check.
 */
static __rte_noinline void exclude_by_link(const struct link *link, const struct burst *burst,
                                           unsigned l3_offset, struct batches *found)
{
    for (struct batch *batch = found->batches; batch < found->batches + found->count; batch++)
        if (batch->kind != BATCH_INELIGIBLE &&
            (link->is_blocked || link->is_filtered || capture_count > 0 ||
             !reverse_path_is_valid(link,
                                    ip_source(head_ip_header(burst->packets[batch->first]) + l3_offset))))
            batch->kind = BATCH_INELIGIBLE;
}

static bool may_need_punt(const struct link *link, const struct burst *burst, unsigned l3_offset,
                          const struct batch *batch, const struct link *to)
{
    const void *first = head_ip_header(burst->packets[batch->first]) + l3_offset;
    bool is_offloaded = true;

    for (unsigned place = batch->first; place < batch->first + batch->count; place++) {
        const struct rte_ipv4_hdr *ip = (const void *)(head_ip_header(burst->packets[place]) + l3_offset);

        /* An ICMP error is matched by the packet that it quotes, which only the slow path reads. */
        if (batch->kind == BATCH_IPV4 && ip->next_proto_id == IPPROTO_ICMP)
            return true;
        is_offloaded &= !!(burst->metadata[place].port & PACKET_OFFLOADED);
    }
    return !is_offloaded && punt_filters_match(link, ip_source(first), to, ip_destination(first));
}

/* Makes batches ineligible if a punt filter may select them. */
static __rte_noinline void exclude_punted(const struct link *link, const struct burst *burst,
                                          unsigned l3_offset, struct batches *found,
                                          const uint64_t *ipv4_hops, const uint64_t *ipv6_hops)
{
    for (struct batch *batch = found->batches; batch < found->batches + found->count; batch++) {
        if (batch->kind == BATCH_INELIGIBLE)
            continue;

        const struct next_hop *hop =
            &next_hops[(batch->kind == BATCH_IPV4 ? ipv4_hops : ipv6_hops)[batch->lookup]];
        if (link->punt_links & hop->links &&
            (!hop->link || may_need_punt(link, burst, l3_offset, batch, hop->link)))
            batch->kind = BATCH_INELIGIBLE;
    }
}

/* Forwards a burst from one link, on the fast path wherever it can. */
static void forward_batches(struct burst *burst, unsigned l3_offset)
{
    const struct link *link = &links[burst->metadata[0].port & PACKET_LINK_MASK];
    uint64_t ipv4_hops[BURST_MAX], ipv6_hops[BURST_MAX];
    struct batches found;

    batches_find(burst, l3_offset, &found);
    if (unlikely(link->checks_reverse_path | link->is_blocked | link->is_filtered | capture_count))
        exclude_by_link(link, burst, l3_offset, &found);
    if (found.ipv4_count > 0)
        routes_lookup_ipv4(link->vrf, found.ipv4_destinations, ipv4_hops, found.ipv4_count);
    if (found.ipv6_count > 0)
        routes_lookup_ipv6(link->vrf, found.ipv6_destinations, ipv6_hops, found.ipv6_count);
    for (unsigned i = 0; i < found.ipv4_count; i++)
        adjacency_prefetch(ipv4_hops[i], address_from_ipv4(rte_cpu_to_be_32(found.ipv4_destinations[i])));
    for (unsigned i = 0; i < found.ipv6_count; i++)
        adjacency_prefetch(ipv6_hops[i], address_from_ipv6(&found.ipv6_destinations[i]));
    if (unlikely(link->punt_links))
        exclude_punted(link, burst, l3_offset, &found, ipv4_hops, ipv6_hops);

    /* The generation is read after the look-ups, because a next hop's number may have been reused. */
    const struct arrival arrival = {burst, l3_offset, link_bit(link), tables_generation, 0};
    for (const struct batch *batch = found.batches; batch < found.batches + found.count; batch++) {
        bool is_taken = false;

        if (batch->kind == BATCH_IPV4)
            is_taken = send_by_adjacency(arrival, batch, ipv4_hops[batch->lookup], false);
        else if (batch->kind == BATCH_IPV6)
            is_taken = send_by_adjacency(arrival, batch, ipv6_hops[batch->lookup], true);
        if (likely(is_taken))
            continue;
        if (batch->kind == BATCH_INELIGIBLE)
            take_slow_path(burst, l3_offset, batch);
        else
            forward_one_by_one(arrival, batch,
                               (batch->kind == BATCH_IPV4 ? ipv4_hops : ipv6_hops)[batch->lookup]);
    }
}

static void forward_others(struct burst *others, unsigned l3_offset)
{
    if (others->count > 0)
        forward_batches(others, l3_offset);
    others->count = 0;
}

/*
 * Rewrites and sends the batches of offloaded flows. The packets between them go to forward_batches(), in
 * their original order.
 */
static __rte_noinline void forward_offloads(const struct link *link, struct burst *burst, unsigned l3_offset)
{
    const struct arrival arrival = {burst, l3_offset, link_bit(link), tables_generation, PACKET_OFFLOADED};
    struct offload *guesses[BURST_MAX];
    struct burst others;

    others.count = 0;
    offloads_guess(burst, l3_offset, guesses);
    for (unsigned place = 0; place < burst->count;) {
        struct batch batch = {.first = place};
        unsigned hop = guesses[place] == offloads.entries
                           ? NO_NEXT_HOP
                           : offloads_rewrite_batch(burst, l3_offset, guesses, arrival.generation, &batch);

        if (batch.count == 0) {
            others.packets[others.count] = burst->packets[place];
            others.metadata[others.count++] = burst->metadata[place++];
            continue;
        }
        forward_others(&others, l3_offset);
        counters.events[EVENT_offloaded] += batch.count;
        place += batch.count;
        if (unlikely(!send_by_adjacency(arrival, &batch, hop, false)))
            forward_one_by_one(arrival, &batch, hop);
    }
    forward_others(&others, l3_offset);
}

/* All packets of the burst must come from one link. */
static inline void forward_from_link(struct burst *burst, unsigned l3_offset)
{
    const struct link *link = &links[burst->metadata[0].port & PACKET_LINK_MASK];

    if (unlikely(link->punt_links) && offloads.count > 0 && !link->is_blocked && capture_count == 0)
        forward_offloads(link, burst, l3_offset);
    else
        forward_batches(burst, l3_offset);
}

void forward_burst(struct burst *burst, bool may_use_rss)
{
    if (burst->count > 0 && may_use_rss && unlikely(software_rss_is_active()))
        apply_software_rss(burst);
    if (burst->count > 0)
        forward_from_link(burst, 0);
}

/*
 * A VLAN tag moves the IP header by 4 bytes, so tagged packets arrive marked SEE_MBUF. A burst from one VLAN
 * shares that offset, so it can take the fast path after all.
 */
static void forward_tagged(struct burst *burst)
{
    for (unsigned place = 0; place < burst->count; place++) {
        const struct rte_mbuf *packet = burst_packet(burst, place, 0);
        bool is_usual = packet->nb_segs == 1 && packet->data_off == PACKET_OFFSET + RTE_VLAN_HLEN &&
                        !(packet->port & PACKET_MULTICAST);

        burst->metadata[place].length = is_usual ? packet->data_len : SEE_MBUF;
    }
    forward_from_link(burst, RTE_VLAN_HLEN);
}

void forward_mixed_burst(struct burst *burst, bool may_use_rss)
{
    if (may_use_rss && unlikely(software_rss_is_active()))
        apply_software_rss(burst);
    while (burst->count > 0) {
        const unsigned number = burst->metadata[0].port & PACKET_LINK_MASK, count = burst->count;
        struct burst own;

        own.count = burst->count = 0;
        for (unsigned place = 0; place < count; place++) {
            struct burst *to = (burst->metadata[place].port & PACKET_LINK_MASK) == number ? &own : burst;

            to->packets[to->count] = burst->packets[place];
            to->metadata[to->count++] = burst->metadata[place];
        }
        if (links[number].vlan)
            forward_tagged(&own);
        else
            forward_from_link(&own, 0);
    }
}

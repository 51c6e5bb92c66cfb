/*
 * Most packets need nothing but a new link header, and leave by a shortcut that an earlier one left behind.
 * That only ever declines, and then the packet goes to route().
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
    else if (packet->port & PACKET_HAS_EXIT)
        group_resume(packet);
    else
        route(packet);
}

/* Returns whether the packet is IP and goes on. Otherwise it has been disposed of. */
static bool admit(struct rte_mbuf *packet, rte_be16_t type)
{
    if (ethertype_is_ip(type))
        return ip_check(packet, type);
    local_deliver_other(packet, type);
    return false;
}

static __rte_noinline void take_long_way(const struct burst *burst, unsigned shift, const struct train *train)
{
    for (unsigned place = train->first; place < train->first + train->count; place++) {
        struct rte_mbuf *packet = burst_packet(burst, place, shift);

        if (admit(packet, burst->facts[place].type))
            forward_packet(packet);
    }
}

static __rte_always_inline const struct shortcut *find_shortcut(unsigned hop, const void *ip, bool is_ipv6)
{
    const struct shortcut *shortcut = &shortcuts->by_hop[hop];

    if (shortcut->kind != SHORTCUT_BY_DESTINATION)
        return shortcut;

    union address destination = is_ipv6 ? address_from_ipv6(&((const struct rte_ipv6_hdr *)ip)->dst_addr)
                                        : address_from_ipv4(((const struct rte_ipv4_hdr *)ip)->dst_addr);
    shortcut = shortcut_by_destination(hop, destination);
    return address_equal(shortcut->destination, destination) && shortcut->hop == hop ? shortcut : NULL;
}

static __rte_always_inline void count_hops(struct heads heads, bool is_ipv6)
{
    for (unsigned i = 0; i < heads.count; i++) {
        void *ip = head_ip_header(heads.packets[i]) + heads.shift;

        if (is_ipv6)
            ((struct rte_ipv6_hdr *)ip)->hop_limits--;
        else
            ipv4_count_hop(ip);
    }
}

/* What the trains of a burst have in common. */
struct arrival {
    struct burst *burst;
    unsigned shift;
    link_set link;
    uint32_t generation;
    uint16_t flags; /* for a packet that goes on with its mbuf filled in */
};

/* Returns whether it has taken the train. */
static __rte_always_inline bool take_shortcut(struct arrival arrival, const struct train *train, unsigned hop,
                                              bool is_ipv6)
{
    const rte_be16_t type = is_ipv6 ? RTE_BE16(RTE_ETHER_TYPE_IPV6) : RTE_BE16(RTE_ETHER_TYPE_IPV4);
    const struct heads heads = {&arrival.burst->packets[train->first], &arrival.burst->facts[train->first],
                                train->count, train->bytes, arrival.shift};
    const struct shortcut *shortcut =
        find_shortcut(hop, head_ip_header(heads.packets[0]) + heads.shift, is_ipv6);

    if (unlikely(!shortcut || shortcut->generation != arrival.generation || train->longest > shortcut->mtu))
        return false;
    if (shortcut->kind == SHORTCUT_INFINIBAND) {
        if (unlikely(!send_queue_has_room(shortcut->infiniband.queue) ||
                     holds_include(shortcut->infiniband.peer)))
            return false;
        rte_prefetch0(shortcut->infiniband.target.path); /* the provider reads it when the list is posted */
        if (!(shortcut->bridged_from & arrival.link))
            count_hops(heads, is_ipv6);
        send_queue_add_heads(shortcut->infiniband.queue, heads, type, shortcut->infiniband.target);
    } else if (shortcut->kind == SHORTCUT_ETHERNET) {
        if (unlikely(!ethernet_make_room(shortcut->ethernet.queue, heads.count)))
            return false;
        if (!(shortcut->bridged_from & arrival.link))
            count_hops(heads, is_ipv6);
        ethernet_send_heads(shortcut->ethernet.link, shortcut->ethernet.queue, heads, shortcut->ethernet.macs,
                            type);
    } else {
        for (unsigned i = 0; i < heads.count; i++) {
            struct rte_mbuf *packet = burst_packet(arrival.burst, train->first + i, heads.shift);
            packet->port |= arrival.flags;
            inbox_hand_on(shortcut->worker, packet);
        }
        return true;
    }
    counters.events[EVENT_forwarded] += heads.count;
    return true;
}

/* For a plain train that has found no shortcut. On a multipath route, each of its packets may have its own.
 */
static __rte_noinline void take_other_ways(struct arrival arrival, const struct train *train, unsigned number)
{
    const struct next_hop *hop = &next_hops[number];

    for (unsigned place = train->first; place < train->first + train->count; place++) {
        struct facts *facts = &arrival.burst->facts[place];
        const struct train one = {
            .first = place, .count = 1, .longest = facts->length, .bytes = facts->length};
        bool is_taken = false, is_detour = false;

        if (hop->type == ROUTE_MULTIPATH) {
            struct headers headers;

            headers_parse(&headers, head_ip_header(arrival.burst->packets[place]) + arrival.shift,
                          facts->length);
            is_taken = take_shortcut(
                arrival, &one, multipath_choose(hop, NULL, &headers, facts->length, &is_detour) - next_hops,
                headers.is_ipv6);
        }
        counters.events[EVENT_detoured] += is_taken && is_detour;
        if (!is_taken) {
            facts->port |= arrival.flags;
            take_long_way(arrival.burst, arrival.shift, &one);
        }
    }
}

/* Takes the packets of costly flows out of the burst. */
static __rte_noinline void spread(struct burst *burst)
{
    unsigned kept = 0;

    for (unsigned place = 0; place < burst->count; place++) {
        struct rte_mbuf *packet = burst_packet(burst, place, 0);

        if (admit(packet, burst->facts[place].type) && !spread_hand_on(packet))
            burst_set_described(burst, kept++, packet, burst->facts[place].type);
    }
    burst->count = kept;
}

/* Leaves to the long way the trains that their link may not take, and all that a tap should see. */
static __rte_noinline void screen(const struct link *link, const struct burst *burst, unsigned shift,
                                  struct trains *found)
{
    for (struct train *train = found->trains; train < found->trains + found->count; train++)
        if (train->kind != TRAIN_NOT_PLAIN &&
            (link->is_blocked || link->is_filtered || tap_count > 0 ||
             !route_leads_back(link, ip_source(head_ip_header(burst->packets[train->first]) + shift))))
            train->kind = TRAIN_NOT_PLAIN;
}

static bool may_be_judged(const struct link *link, const struct burst *burst, unsigned shift,
                          const struct train *train, const struct link *to)
{
    const void *first = head_ip_header(burst->packets[train->first]) + shift;
    bool is_offloaded = true;

    for (unsigned place = train->first; place < train->first + train->count; place++) {
        const struct rte_ipv4_hdr *ip = (const void *)(head_ip_header(burst->packets[place]) + shift);

        if (train->kind == TRAIN_IPV4 && ip->next_proto_id == IPPROTO_ICMP) /* its addresses do not tell */
            return true;
        is_offloaded &= !!(burst->facts[place].port & PACKET_OFFLOADED);
    }
    return !is_offloaded && selectors_match(link, ip_source(first), to, ip_destination(first));
}

/* Likewise those that Linux may have to judge. */
static __rte_noinline void screen_judged(const struct link *link, const struct burst *burst, unsigned shift,
                                         struct trains *found, const uint64_t *ipv4_hops,
                                         const uint64_t *ipv6_hops)
{
    for (struct train *train = found->trains; train < found->trains + found->count; train++) {
        if (train->kind == TRAIN_NOT_PLAIN)
            continue;

        const struct next_hop *hop =
            &next_hops[(train->kind == TRAIN_IPV4 ? ipv4_hops : ipv6_hops)[train->lookup]];
        if (link->judged_with & hop->links &&
            (!hop->link || may_be_judged(link, burst, shift, train, hop->link)))
            train->kind = TRAIN_NOT_PLAIN;
    }
}

static void forward_trains(struct burst *burst, unsigned shift)
{
    const struct link *link = &links[burst->facts[0].port & PACKET_LINK_MASK];
    uint64_t ipv4_hops[BURST_MAX], ipv6_hops[BURST_MAX];
    struct trains found;

    trains_find(burst, shift, &found);
    if (unlikely(link->is_strict | link->is_blocked | link->is_filtered | tap_count))
        screen(link, burst, shift, &found);
    if (found.ipv4_count > 0)
        routes_lookup_ipv4(link->vrf, found.ipv4_destinations, ipv4_hops, found.ipv4_count);
    if (found.ipv6_count > 0)
        routes_lookup_ipv6(link->vrf, found.ipv6_destinations, ipv6_hops, found.ipv6_count);
    for (unsigned i = 0; i < found.ipv4_count; i++)
        shortcut_prefetch(ipv4_hops[i], address_from_ipv4(rte_cpu_to_be_32(found.ipv4_destinations[i])));
    for (unsigned i = 0; i < found.ipv6_count; i++)
        shortcut_prefetch(ipv6_hops[i], address_from_ipv6(&found.ipv6_destinations[i]));
    if (unlikely(link->judged_with))
        screen_judged(link, burst, shift, &found, ipv4_hops, ipv6_hops);

    /* The generation is read after the look-ups, since a next hop's number may have gone to another route. */
    const struct arrival arrival = {burst, shift, link_bit(link), tables_generation, 0};
    for (const struct train *train = found.trains; train < found.trains + found.count; train++) {
        bool is_taken = false;

        if (train->kind == TRAIN_IPV4)
            is_taken = take_shortcut(arrival, train, ipv4_hops[train->lookup], false);
        else if (train->kind == TRAIN_IPV6)
            is_taken = take_shortcut(arrival, train, ipv6_hops[train->lookup], true);
        if (likely(is_taken))
            continue;
        if (train->kind == TRAIN_NOT_PLAIN)
            take_long_way(burst, shift, train);
        else
            take_other_ways(arrival, train,
                            (train->kind == TRAIN_IPV4 ? ipv4_hops : ipv6_hops)[train->lookup]);
    }
}

static void forward_others(struct burst *others, unsigned shift)
{
    if (others->count > 0)
        forward_trains(others, shift);
    others->count = 0;
}

/* Trains of offloaded flows take their own short way, and the packets between them the usual one. */
static __rte_noinline void forward_offloads(const struct link *link, struct burst *burst, unsigned shift)
{
    const struct arrival arrival = {burst, shift, link_bit(link), tables_generation, PACKET_OFFLOADED};
    struct offload *guesses[BURST_MAX];
    struct burst others;

    others.count = 0;
    offloads_guess(burst, shift, guesses);
    for (unsigned place = 0; place < burst->count;) {
        struct train train = {.first = place};
        unsigned hop = guesses[place] == offloads.entries
                           ? NO_NEXT_HOP
                           : offloads_follow(burst, shift, guesses, arrival.generation, &train);

        if (train.count == 0) {
            others.packets[others.count] = burst->packets[place];
            others.facts[others.count++] = burst->facts[place++];
            continue;
        }
        forward_others(&others, shift);
        counters.events[EVENT_offloaded] += train.count;
        place += train.count;
        if (unlikely(!take_shortcut(arrival, &train, hop, false)))
            take_other_ways(arrival, &train, hop);
    }
    forward_others(&others, shift);
}

/* For a burst from one link. */
static inline void forward_from_link(struct burst *burst, unsigned shift)
{
    const struct link *link = &links[burst->facts[0].port & PACKET_LINK_MASK];

    if (unlikely(link->judged_with) && offloads.count > 0 && !link->is_blocked && tap_count == 0)
        forward_offloads(link, burst, shift);
    else
        forward_trains(burst, shift);
}

void forward_burst(struct burst *burst, bool may_spread)
{
    if (burst->count > 0 && may_spread && unlikely(spread_is_active()))
        spread(burst);
    if (burst->count > 0)
        forward_from_link(burst, 0);
}

/* A tagged packet is described, since it is not where others are. Among its own kind it is usual again. */
static void forward_tagged(struct burst *burst)
{
    for (unsigned place = 0; place < burst->count; place++) {
        const struct rte_mbuf *packet = burst_packet(burst, place, 0);
        bool is_usual = packet->nb_segs == 1 && packet->data_off == PACKET_OFFSET + RTE_VLAN_HLEN &&
                        !(packet->port & PACKET_MULTICAST);

        burst->facts[place].length = is_usual ? packet->data_len : DESCRIBED;
    }
    forward_from_link(burst, RTE_VLAN_HLEN);
}

void forward_mixed_burst(struct burst *burst, bool may_spread)
{
    if (may_spread && unlikely(spread_is_active()))
        spread(burst);
    while (burst->count > 0) {
        const unsigned number = burst->facts[0].port & PACKET_LINK_MASK, count = burst->count;
        struct burst own;

        own.count = burst->count = 0;
        for (unsigned place = 0; place < count; place++) {
            struct burst *to = (burst->facts[place].port & PACKET_LINK_MASK) == number ? &own : burst;

            to->packets[to->count] = burst->packets[place];
            to->facts[to->count++] = burst->facts[place];
        }
        if (links[number].vlan)
            forward_tagged(&own);
        else
            forward_from_link(&own, 0);
    }
}

/*
 * Most packets need nothing but a new link header, and leave by a shortcut that an earlier one left behind.
 * That only ever declines, and then the packet goes to route().
 */
#include "ip/forward.h"

#include "base/inbox.h"
#include "ip/check.h"

#include "ip/hold.h"
#include "ip/local.h"
#include "ip/route.h"
#include "ip/shortcuts.h"
#include "ip/spread.h"
#include "ip/trains.h"

void forward_packet(struct rte_mbuf *packet)
{
    if (packet->port & PACKET_FROM_TWIN)
        local_send(packet);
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

static __rte_noinline void take_long_way(const struct burst *burst, const struct train *train)
{
    for (unsigned place = train->first; place < train->first + train->count; place++) {
        struct rte_mbuf *packet = burst_packet(burst, place);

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

static __rte_always_inline void count_hops(struct rte_mbuf *const *packets, unsigned count, bool is_ipv6)
{
    for (unsigned i = 0; i < count; i++) {
        void *ip = head_ip_header(packets[i]);

        if (is_ipv6)
            ((struct rte_ipv6_hdr *)ip)->hop_limits--;
        else
            ipv4_count_hop(ip);
    }
}

/* Returns whether it has taken the train. */
static __rte_always_inline bool take_shortcut(const struct burst *burst, const struct train *train,
                                              unsigned hop, uint32_t generation, bool is_ipv6)
{
    const rte_be16_t type = is_ipv6 ? RTE_BE16(RTE_ETHER_TYPE_IPV6) : RTE_BE16(RTE_ETHER_TYPE_IPV4);
    const struct heads heads = {&burst->packets[train->first], &burst->facts[train->first], train->count,
                                train->bytes};
    const struct shortcut *shortcut = find_shortcut(hop, head_ip_header(heads.packets[0]), is_ipv6);

    if (unlikely(!shortcut || shortcut->generation != generation || train->longest > shortcut->mtu))
        return false;
    if (shortcut->kind == SHORTCUT_INFINIBAND) {
        if (unlikely(!send_queue_has_room(shortcut->infiniband.queue) ||
                     holds_include(shortcut->infiniband.peer)))
            return false;
        rte_prefetch0(shortcut->infiniband.target.path); /* the provider reads it when the list is posted */
        count_hops(heads.packets, heads.count, is_ipv6);
        send_queue_add_heads(shortcut->infiniband.queue, heads, type, shortcut->infiniband.target);
    } else if (shortcut->kind == SHORTCUT_ETHERNET) {
        if (unlikely(!ethernet_make_room(shortcut->ethernet.queue, heads.count)))
            return false;
        count_hops(heads.packets, heads.count, is_ipv6);
        ethernet_send_heads(shortcut->ethernet.queue, heads, shortcut->ethernet.macs, type);
    } else {
        for (unsigned i = 0; i < heads.count; i++)
            inbox_hand_on(shortcut->worker, burst_packet(burst, train->first + i));
        return true;
    }
    counters.events[EVENT_forwarded] += heads.count;
    return true;
}

/* Takes the packets of costly flows out of the burst. */
static __rte_noinline void spread(struct burst *burst)
{
    unsigned kept = 0;

    for (unsigned place = 0; place < burst->count; place++) {
        struct rte_mbuf *packet = burst_packet(burst, place);

        if (admit(packet, burst->facts[place].type) && !spread_hand_on(packet))
            burst_set_described(burst, kept++, packet, burst->facts[place].type);
    }
    burst->count = kept;
}

static void forward_trains(struct burst *burst)
{
    struct vrf *vrf = links[burst->facts[0].port & PACKET_LINK_MASK].vrf;
    uint64_t ipv4_hops[BURST_MAX], ipv6_hops[BURST_MAX];
    struct trains found;

    trains_find(burst, &found);
    if (found.ipv4_count > 0)
        routes_lookup_ipv4(vrf, found.ipv4_destinations, ipv4_hops, found.ipv4_count);
    if (found.ipv6_count > 0)
        routes_lookup_ipv6(vrf, found.ipv6_destinations, ipv6_hops, found.ipv6_count);
    for (unsigned i = 0; i < found.ipv4_count; i++)
        shortcut_prefetch(ipv4_hops[i]);
    for (unsigned i = 0; i < found.ipv6_count; i++)
        shortcut_prefetch(ipv6_hops[i]);

    /* Read after the look-ups, since a next hop's number may have been given to another route meanwhile. */
    uint32_t generation = tables_generation;
    for (const struct train *train = found.trains; train < found.trains + found.count; train++) {
        bool is_taken = false;

        if (train->kind == TRAIN_IPV4)
            is_taken = take_shortcut(burst, train, ipv4_hops[train->lookup], generation, false);
        else if (train->kind == TRAIN_IPV6)
            is_taken = take_shortcut(burst, train, ipv6_hops[train->lookup], generation, true);
        if (unlikely(!is_taken))
            take_long_way(burst, train);
    }
}

void forward_burst(struct burst *burst, bool may_spread)
{
    if (burst->count > 0 && may_spread && unlikely(spread_is_active()))
        spread(burst);
    if (burst->count > 0)
        forward_trains(burst);
}

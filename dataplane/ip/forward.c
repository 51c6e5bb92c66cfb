/*
 * Most packets need nothing but a new link header, and leave through send_if_plain(). That only ever
 * declines: every decision and every drop is route()'s, which could forward any packet by itself.
 */
#include "ip/forward.h"

#include "ip/check.h"
#include "ip/fit.h"
#include "ip/flows.h"
#include "ip/hold.h"
#include "ip/icmp.h"
#include "ip/local.h"

static void send_to_neighbour(struct rte_mbuf *packet, const struct next_hop *hop, union address address)
{
    struct neighbour *neighbour = neighbour_find(hop->link, address);

    if (!neighbour) {
        hold_for_address(packet, hop->link, address, WAIT_NEIGHBOUR);
        return;
    }
    /* A new neighbour is unused, so what waited for it always goes before the first packet to find it. */
    if (!atomic_load_explicit(&neighbour->used, memory_order_relaxed)) {
        atomic_store_explicit(&neighbour->used, true, memory_order_relaxed);
        hold_release_address(hop->link, address);
    }

    struct exit exit = {.link = hop->link, .end = end_through(hop, neighbour), .mac = neighbour->mac};
    if (neighbour->peer)
        fit_and_send_to_peer(packet, &exit);
    else
        fit_and_send(packet, &exit);
}

/* Whether a packet that is not for us may be passed on. Otherwise it has been dropped. */
static bool may_forward(struct rte_mbuf *packet, const struct headers *headers)
{
    if (packet->port & PACKET_MULTICAST)
        drop(packet, DROP_other_host);
    else if (!address_is_routable(headers->destination))
        drop(packet, DROP_martian_destination);
    else if (headers->is_ipv6 && ipv6_is_link_local(headers->source))
        icmp_refuse(packet, DROP_beyond_scope);
    else if (!address_is_routable(headers->source))
        drop(packet, DROP_martian_source);
    else if ((headers->is_ipv6 ? headers->ipv6->hop_limits : headers->ipv4->time_to_live) <= 1)
        icmp_refuse(packet, DROP_ttl_exceeded);
    else
        return true;
    return false;
}

static bool stays_on_link(const struct headers *headers)
{
    if (headers->is_ipv6)
        return ipv6_is_multicast(headers->destination) || ipv6_is_link_local(headers->destination);
    return ipv4_is_multicast(headers->ipv4->dst_addr) || headers->ipv4->dst_addr == UINT32_MAX;
}

/* A mapped address in an IPv6 header must not be taken for the IPv4 host's. */
static bool has_mapped_address(const struct headers *headers)
{
    return headers->is_ipv6 && (address_is_ipv4(headers->source) || address_is_ipv4(headers->destination));
}

static __rte_noinline void route(struct rte_mbuf *packet, const struct next_hop *hop)
{
    struct link *link = packet_link(packet);
    const struct next_hop back = {.link = link, .type = ROUTE_FORWARD, .mtu = link->mtu, .mss = MSS_UNSET};
    struct headers headers;

    headers_parse(&headers, packet_data(packet), packet->data_len);
    if (has_mapped_address(&headers)) {
        drop(packet, address_is_ipv4(headers.source) ? DROP_martian_source : DROP_martian_destination);
        return;
    }
    if (packet->port & PACKET_OWN_ERROR && stays_on_link(&headers)) {
        hop = &back;
    } else if (stays_on_link(&headers) || hop->type == ROUTE_LOCAL) {
        local_deliver(packet);
        return;
    }
    if (packet_is_forwarded(packet) && !may_forward(packet, &headers))
        return;

    if (hop->type == ROUTE_BLACKHOLE)
        drop(packet, DROP_blackhole);
    else if (hop->type != ROUTE_FORWARD)
        icmp_refuse(packet, hop->type == ROUTE_PROHIBIT ? DROP_prohibited : DROP_no_route);
    else if (!hop->link->up)
        icmp_refuse(packet, DROP_link_down);
    else
        send_to_neighbour(packet, hop, next_hop_address(hop, headers.destination));
}

void forward_packet(struct rte_mbuf *packet)
{
    const struct rte_ipv4_hdr *ipv4 = packet_data(packet);
    const struct rte_ipv6_hdr *ipv6 = packet_data(packet);

    if (packet->port & PACKET_FROM_TWIN)
        local_send(packet);
    else
        route(packet,
              route_lookup(packet_link(packet)->vrf, ip_is_ipv6(ipv6) ? address_from_ipv6(&ipv6->dst_addr)
                                                                      : address_from_ipv4(ipv4->dst_addr)));
}

/* The flags of a fragment or a runt are some other byte, which at worst sends it the long way. */
static inline bool is_plain_protocol(uint8_t protocol, const void *payload)
{
    const struct rte_tcp_hdr *tcp = payload;

    return protocol != IPPROTO_TCP || (!(tcp->tcp_flags & RTE_TCP_SYN_FLAG) && flow_count == 0);
}

static inline bool is_plain_ipv4(const struct rte_ipv4_hdr *ip)
{
    return ip->version_ihl == RTE_IPV4_VHL_DEF && ip->time_to_live > 1 && ipv4_is_routable(ip->src_addr) &&
           ipv4_is_routable(ip->dst_addr) && is_plain_protocol(ip->next_proto_id, ip + 1);
}

static inline bool is_plain_ipv6(const struct rte_ipv6_hdr *ip)
{
    return ip->hop_limits > 1 && !ipv6_is_extension(ip->proto) &&
           ipv6_is_routable(address_from_ipv6(&ip->src_addr)) &&
           ipv6_is_routable(address_from_ipv6(&ip->dst_addr)) && is_plain_protocol(ip->proto, ip + 1);
}

static __rte_always_inline bool send_if_plain(struct rte_mbuf *packet, const struct next_hop *hop,
                                              bool is_ipv6)
{
    struct rte_ipv4_hdr *ipv4 = packet_data(packet);
    struct rte_ipv6_hdr *ipv6 = packet_data(packet);
    rte_be16_t type = is_ipv6 ? RTE_BE16(RTE_ETHER_TYPE_IPV6) : RTE_BE16(RTE_ETHER_TYPE_IPV4);
    struct link *link = hop->link;
    struct send_queue *queue = NULL;

    if (unlikely(hop->type != ROUTE_FORWARD || !link->up || packet->port & PACKET_MULTICAST ||
                 !(is_ipv6 ? is_plain_ipv6(ipv6) : is_plain_ipv4(ipv4))))
        return false;

    union address destination =
        is_ipv6 ? address_from_ipv6(&ipv6->dst_addr) : address_from_ipv4(ipv4->dst_addr);
    struct neighbour *neighbour = neighbour_find(link, next_hop_address(hop, destination));
    if (unlikely(!neighbour || !atomic_load_explicit(&neighbour->used, memory_order_relaxed) ||
                 packet->pkt_len > neighbour_mtu(hop, neighbour)))
        return false;

    const struct peer *peer = neighbour->peer;
    if (peer && unlikely(peer->hold || peer_choose_queue(peer, link, packet->pkt_len, &queue) != WAIT_NONE))
        return false;

    if (is_ipv6)
        ipv6->hop_limits--;
    else
        ipv4_count_hop(ipv4);
    if (peer)
        send_queue_add(queue, packet, type, peer_target(peer, link));
    else
        ethernet_send(link, packet, &neighbour->mac, type);
    return true;
}

static __rte_always_inline void forward_family(struct rte_mbuf **packets, unsigned received, bool is_ipv6)
{
    struct vrf *vrf = packet_link(packets[0])->vrf;
    struct rte_ipv6_addr ipv6_destinations[BURST_MAX];
    uint32_t ipv4_destinations[BURST_MAX];
    uint64_t hops[BURST_MAX];
    unsigned count = 0, plain = 0;

    for (unsigned i = 0; i < received; i++) {
        struct rte_mbuf *packet = packets[i];

        if (unlikely(!(is_ipv6 ? ipv6_check(packet) : ipv4_check(packet))))
            continue;
        if (is_ipv6)
            ipv6_destinations[count] = ((struct rte_ipv6_hdr *)packet_data(packet))->dst_addr;
        else
            ipv4_destinations[count] =
                rte_be_to_cpu_32(((struct rte_ipv4_hdr *)packet_data(packet))->dst_addr);
        packets[count++] = packet;
    }
    if (is_ipv6)
        routes_lookup_ipv6(vrf, ipv6_destinations, hops, count);
    else
        routes_lookup_ipv4(vrf, ipv4_destinations, hops, count);
    for (unsigned i = 0; i < count; i++) {
        if (likely(send_if_plain(packets[i], &next_hops[hops[i]], is_ipv6)))
            plain++;
        else
            route(packets[i], &next_hops[hops[i]]);
    }
    counters.events[EVENT_forwarded] += plain;
}

void forward_burst(struct burst *burst)
{
    if (burst->ipv4_count > 0)
        forward_family(burst->ipv4, burst->ipv4_count, false);
    if (burst->ipv6_count > 0)
        forward_family(burst->ipv6, burst->ipv6_count, true);
    burst->ipv4_count = burst->ipv6_count = 0;
}

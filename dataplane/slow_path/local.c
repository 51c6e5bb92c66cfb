#include "slow_path/local.h"

#include <rte_arp.h>

#include "capture/capture.h"
#include "fit/cut.h"
#include "fit/fit.h"
#include "fit/fragment.h"
#include "fit/mss.h"
#include "ip/hold.h"
#include "ip/icmp.h"
#include "ip/multipath.h"
#include "netfilter/vrf_rules.h"
#include "packet/punt_queue.h"
#include "slow_path/group.h"

enum { PORT_BGP = 179, PORT_BFD = 3784 };

static bool is_from_neighbour(const struct rte_mbuf *packet, union address source)
{
    return neighbour_find(link_or_bridge(packet_link(packet)), source) != NULL;
}

/* The sender's IP address follows its link address, which has 6 bytes on Ethernet and 20 on InfiniBand. */
static enum punt_class class_of_arp(const struct rte_mbuf *packet)
{
    const struct rte_arp_hdr *arp = (const struct rte_arp_hdr *)packet_data(packet);
    const unsigned fixed_size = offsetof(struct rte_arp_hdr, arp_data);
    rte_be32_t sender;

    if (packet->data_len < fixed_size || packet->data_len < fixed_size + arp->arp_hlen + sizeof(sender))
        return PUNT_STRANGER_ARP;
    memcpy(&sender, (const uint8_t *)arp + fixed_size + arp->arp_hlen, sizeof(sender));
    return is_from_neighbour(packet, address_from_ipv4(sender)) ? PUNT_URGENT : PUNT_STRANGER_ARP;
}

static enum punt_class class_of(const struct rte_mbuf *packet, const struct headers *headers)
{
    const rte_be16_t *ports = (const rte_be16_t *)(headers->bytes + headers->ip_size);
    bool has_ports = headers->ip_size + 4 <= packet->data_len;
    bool is_urgent = headers->protocol == PROTOCOL_OSPF || headers->protocol == PROTOCOL_VRRP ||
                     (headers->tcp && (ports[0] == RTE_BE16(PORT_BGP) || ports[1] == RTE_BE16(PORT_BGP))) ||
                     (headers->protocol == IPPROTO_UDP && has_ports && ports[1] == RTE_BE16(PORT_BFD));

    if (headers_are_nd(headers, packet->data_len))
        return is_from_neighbour(packet, headers->source) ? PUNT_URGENT : PUNT_STRANGER_ND;
    return is_urgent ? PUNT_URGENT : PUNT_ORDINARY;
}

static void trace_delivery(const struct rte_mbuf *packet, enum punt_class class)
{
    TRACE_END(packet, "%s, on %s", class == PUNT_FORWARDED ? "judge by Linux" : "local to the gateway itself",
              link_or_bridge(packet_link(packet))->name);
}

/* What comes by a shared uplink for a tenant's pool counts toward that tenant's quota. */
static const struct vrf *payer_for(const struct rte_mbuf *packet, const struct headers *headers)
{
    const struct vrf *vrf = packet_link(packet)->vrf;

    return (vrf == vrfs ? vrf_with_pool(headers->destination) : NULL) ?: vrf;
}

static void deliver(struct rte_mbuf *packet, enum punt_class class, const struct vrf *vrf)
{
    /* Linux would make an entry for the sender, in a table that all VRFs need. */
    if ((class == PUNT_STRANGER_ARP || class == PUNT_STRANGER_ND) && neighbours_are_at_quota(vrf)) {
        drop(packet, DROP_neighbour_quota);
        return;
    }
    IF_CAPTURING(trace_delivery(packet, class));
    counters.events[EVENT_judged] += class == PUNT_FORWARDED;
    punt_queue_put(packet, class, vrf->number);
}

/*
 * Cuts a segment before Linux gets it, because Linux would refuse to forward one above the MTU. Returns
 * false, and leaves it with the caller, if it may not be cut.
 */
static bool deliver_in_pieces(struct rte_mbuf *packet, const struct headers *headers, uint32_t mtu,
                              enum punt_class class)
{
    if (!tcp_can_cut(packet, headers, mtu))
        return false;

    const struct endpoint source = endpoint_at(packet_link(packet), headers->source);
    if (mss_mode_between(&source, &source) == MSS_OFF)
        return false;

    const struct vrf *payer = payer_for(packet, headers);
    struct packet_list pieces = tcp_pieces(packet, headers, mtu, &(struct egress){0});
    if (pieces.first) {
        IF_CAPTURING(trace_delivery(packet, class));
        rte_pktmbuf_free(packet);
    }
    for (struct rte_mbuf *piece; (piece = packet_list_take(&pieces));) {
        piece->port |= PACKET_FOR_TWIN;
        count(EVENT_tcp_cut_segments);
        deliver(piece, class, payer);
    }
    return true;
}

/* `mtu` is the MTU of the link by which Linux may forward the packet. */
static void deliver_ip(struct rte_mbuf *packet, const struct headers *headers, uint32_t mtu,
                       enum punt_class class)
{
    /*
     * Twins accept the gateway's own addresses as sources, so that its ICMP errors reach Linux. Packets from
     * the wire must not use those addresses.
     */
    if (!headers->is_ipv6 && packet_is_forwarded(packet) &&
        route_lookup(packet_link(packet)->vrf, headers->source)->type == ROUTE_LOCAL) {
        drop(packet, DROP_martian_source);
        return;
    }
    if (packet->pkt_len > mtu && deliver_in_pieces(packet, headers, mtu, class))
        return;
    /* The dataplane sends this error itself, because Linux's could leave by the management port. */
    if (packet->pkt_len > mtu && class == PUNT_FORWARDED && !ipv4_can_fragment(packet, headers, mtu)) {
        icmp_refuse_too_big(packet, mtu);
        return;
    }
    if (headers->tcp && headers->tcp->tcp_flags & RTE_TCP_SYN_FLAG)
        mss_adjust_for_twin(packet, headers);
    deliver(packet, class, payer_for(packet, headers));
}

void local_deliver(struct rte_mbuf *packet)
{
    struct headers headers;
    uint32_t mtu = IP_PACKET_MAX;

    headers_parse(&headers, packet_data(packet), packet->data_len);
    /* The packet may be a reply under NAT, which Linux will forward to any of these links. */
    LINK_FOREACH_IN (link, &packet_link(packet)->punt_links)
        if (link->kind != LINK_UNUSED && !link->bridge)
            mtu = RTE_MIN(mtu, (uint32_t)link->mtu);
    deliver_ip(packet, &headers, mtu, class_of(packet, &headers));
}

void local_punt(struct rte_mbuf *packet, const struct headers *headers, const struct next_hop *hop)
{
    deliver_ip(packet, headers, RTE_MIN(hop->mtu, (uint32_t)hop->link->mtu), PUNT_FORWARDED);
}

void local_deliver_other(struct rte_mbuf *packet, rte_be16_t type)
{
    if (type == RTE_BE16(RTE_ETHER_TYPE_ARP))
        deliver(packet, class_of_arp(packet), packet_link(packet)->vrf);
    /* Linux would strip a tag for VLAN 0, and find an IP packet that the dataplane has not checked. */
    else if (type == RTE_BE16(RTE_ETHER_TYPE_VLAN) || type == RTE_BE16(RTE_ETHER_TYPE_QINQ))
        drop(packet, DROP_unknown_vlan);
    else if (packet_link(packet)->kind == LINK_ETHERNET)
        deliver(packet, PUNT_ORDINARY, packet_link(packet)->vrf);
    else
        drop(packet, DROP_unknown_protocol);
}

/* `headers` is NULL unless the packet is IP. */
static void send_on_ethernet(struct rte_mbuf *packet, struct link *link, const struct headers *headers)
{
    if (headers) {
        struct egress egress = {.link = link,
                                .endpoint = endpoint_at(link, headers->destination),
                                .mac = packet_ethernet_header(packet)->dst_addr};

        fit_and_send(packet, &egress);
    } else if (packet->pkt_len > link->mtu + sizeof(struct rte_vlan_hdr)) {
        drop(packet, DROP_too_big);
    } else {
        const struct rte_ether_hdr *frame = packet_ethernet_header(packet);

        IF_CAPTURING(capture_sent(packet, link, frame->dst_addr, frame->ether_type));
        TRACE_END(packet, "send %u bytes on %s", packet->pkt_len, link->name);
        ethernet_send_framed(link, packet);
    }
}

static void send_to_peer(struct rte_mbuf *packet, struct link *link, const struct headers *headers)
{
    struct peer *peer = peer_by_mac(&packet_ethernet_header(packet)->dst_addr);
    const struct peer_settings settings = peer ? peer_settings(peer) : (struct peer_settings){0};

    if (!peer || peer_link(peer) != link) {
        drop(packet, DROP_unknown_peer);
    } else if (!settings.path) {
        hold_for_peer(packet, peer, WAIT_PATH);
    } else if (!headers || headers_are_nd(headers, packet->data_len)) {
        /* ARP and ND always go over UD (RFC 4755 section 7), and do not queue behind held packets. */
        if (settings.port->up && send_queue_has_slot(datagram_own_sends(settings.port)))
            datagram_send(packet,
                          (struct datagram_way){settings.port, peer_target(peer, settings),
                                                settings.datagram_mtu, settings.worker,
                                                settings.is_offered_connected},
                          headers);
        else
            drop(packet, DROP_ib_queue_full);
    } else {
        struct egress egress = {.link = link, .endpoint = endpoint_at(link, headers->destination)};

        egress.endpoint.peer = peer;
        egress.endpoint.settings = settings;
        egress.endpoint.mtu = RTE_MIN(egress.endpoint.mtu, peer_mtu(peer, settings));
        fit_and_send_to_peer(packet, &egress);
    }
}

static bool has_router_with(const struct next_hop *multipath, const struct link *link,
                            const struct rte_ether_addr *mac)
{
    for (unsigned place = 0; place < next_hop_count(multipath); place++) {
        const struct next_hop *hop = next_hop_member(multipath, place);
        const struct neighbour *router = hop->link == link ? neighbour_find(link, hop->key.address) : NULL;

        if (router && rte_is_same_ether_addr(&router->mac, mac))
            return true;
    }
    return false;
}

/*
 * If a multipath route has several routers on one link, the dataplane overrides Linux's choice with its own.
 * Otherwise a flow would change routers when it is offloaded, which breaks it if they are an anycast set.
 * Returns the link that leads to the chosen router.
 */
static struct link *choose_router(struct rte_mbuf *packet, const struct headers *headers)
{
    struct link *link = packet_link(packet), *twinned = link_or_bridge(link);
    struct rte_ether_addr *mac = &packet_ethernet_header(packet)->dst_addr;
    const struct next_hop *multipath = route_lookup(link->vrf, headers->destination);
    bool is_detour;

    if (multipath->type != ROUTE_MULTIPATH || !has_router_with(multipath, twinned, mac))
        return link;

    const struct next_hop *hop = multipath_choose(multipath, twinned, headers, packet->data_len, &is_detour);
    const struct neighbour *router = neighbour_find(twinned, next_hop_address(hop, headers->destination));
    if (!router || !link_is_open(neighbour_link(router)))
        return link;
    *mac = router->mac;
    return neighbour_link(router);
}

void local_send(struct rte_mbuf *packet)
{
    const struct rte_ether_hdr *frame = packet_ethernet_header(packet);
    struct link *link = packet_link(packet);
    struct headers parsed, *headers = NULL;

    IF_CAPTURING(capture_from_twin(packet));
    if (ethertype_is_ip(frame->ether_type)) {
        headers = &parsed;
        headers_parse(headers, packet_data(packet), packet->data_len);
        if (!headers_are_nd(headers, packet->data_len))
            link = choose_router(packet, headers);
    }
    if (!link->up)
        drop(packet, DROP_link_down);
    else if (link->kind == LINK_ETHERNET)
        send_on_ethernet(packet, link, headers);
    else if (rte_is_multicast_ether_addr(&frame->dst_addr))
        group_send(packet, link, headers);
    else
        send_to_peer(packet, link, headers);
}

#include "ip/local.h"

#include "base/handover.h"
#include "ip/fit.h"
#include "ip/group.h"
#include "ip/hold.h"
#include "ip/mss.h"
#include "ip/tap.h"

enum { PROTOCOL_OSPF = 89, PROTOCOL_VRRP = 112, PORT_BGP = 179, PORT_BFD = 3784 };

static enum twin_class class_of(const struct rte_mbuf *packet, const struct headers *headers)
{
    const rte_be16_t *ports = (const rte_be16_t *)(headers->bytes + headers->ip_size);
    bool has_ports = headers->ip_size + 4 <= packet->data_len;
    bool is_urgent = headers->protocol == PROTOCOL_OSPF || headers->protocol == PROTOCOL_VRRP ||
                     headers_are_nd(headers, packet->data_len) ||
                     (headers->tcp && (ports[0] == RTE_BE16(PORT_BGP) || ports[1] == RTE_BE16(PORT_BGP))) ||
                     (headers->protocol == IPPROTO_UDP && has_ports && ports[1] == RTE_BE16(PORT_BFD));

    return is_urgent ? TWIN_URGENT : TWIN_ORDINARY;
}

static void deliver(struct rte_mbuf *packet, enum twin_class class)
{
    TRACE_END(packet, "local to the gateway itself, on %s", link_or_bridge(packet_link(packet))->name);
    handover_to_twin(packet, class);
}

void local_deliver(struct rte_mbuf *packet)
{
    struct headers headers;

    headers_parse(&headers, packet_data(packet), packet->data_len);
    /* Twins accept the gateway's own addresses as sources, for our ICMP errors. The wire may not use them. */
    if (!headers.is_ipv6 && packet_is_forwarded(packet) &&
        route_lookup(packet_link(packet)->vrf, headers.source)->type == ROUTE_LOCAL) {
        drop(packet, DROP_martian_source);
        return;
    }
    if (headers.tcp && headers.tcp->tcp_flags & RTE_TCP_SYN_FLAG)
        mss_adjust_for_twin(packet, &headers);
    deliver(packet, class_of(packet, &headers));
}

void local_deliver_other(struct rte_mbuf *packet, rte_be16_t type)
{
    if (type == RTE_BE16(RTE_ETHER_TYPE_ARP))
        deliver(packet, TWIN_URGENT);
    else if (packet_link(packet)->kind == LINK_ETHERNET)
        deliver(packet, TWIN_ORDINARY);
    else
        drop(packet, DROP_unknown_protocol);
}

/* `headers` is NULL unless the packet is IP. */
static void send_on_ethernet(struct rte_mbuf *packet, struct link *link, const struct headers *headers)
{
    if (headers) {
        struct exit exit = {.link = link,
                            .end = end_at(link, headers->destination),
                            .mac = packet_ethernet_header(packet)->dst_addr};

        fit_and_send(packet, &exit);
    } else if (packet->pkt_len > link->mtu + sizeof(struct rte_vlan_hdr)) {
        drop(packet, DROP_too_big);
    } else {
        const struct rte_ether_hdr *frame = packet_ethernet_header(packet);

        IF_TAPPED(tap_sent(packet, link, frame->dst_addr, frame->ether_type));
        TRACE_END(packet, "send %u bytes on %s", packet->pkt_len, link->name);
        ethernet_send_framed(link, packet);
    }
}

static void send_to_peer(struct rte_mbuf *packet, struct link *link, const struct headers *headers)
{
    struct peer *peer = peer_by_mac(&packet_ethernet_header(packet)->dst_addr);

    if (!peer || peer_link(peer) != link) {
        drop(packet, DROP_unknown_peer);
    } else if (!peer->path) {
        hold_for_peer(packet, peer, WAIT_PATH);
    } else if (!headers || headers_are_nd(headers, packet->data_len)) {
        /* Resolution always goes over UD (RFC 4755 section 7), and ahead of whatever waits. */
        if (send_queue_has_room(datagram_own_sends(link->datagram)))
            datagram_send(packet, link, peer->datagram_mtu, peer_target(peer, link), headers);
        else
            drop(packet, DROP_ib_queue_full);
    } else {
        struct exit exit = {.link = link, .end = end_at(link, headers->destination)};

        exit.end.peer = peer;
        exit.end.mtu = RTE_MIN(exit.end.mtu, peer_mtu(peer));
        fit_and_send_to_peer(packet, &exit);
    }
}

void local_send(struct rte_mbuf *packet)
{
    const struct rte_ether_hdr *frame = packet_ethernet_header(packet);
    struct link *link = packet_link(packet);
    struct headers parsed, *headers = NULL;

    IF_TAPPED(tap_from_twin(packet));
    if (ethertype_is_ip(frame->ether_type)) {
        headers = &parsed;
        headers_parse(headers, packet_data(packet), packet->data_len);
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

#include "ip/local.h"

#include "base/handover.h"
#include "ip/fit.h"
#include "ip/hold.h"
#include "ip/mss.h"
#include "tables/groups.h"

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
    handover_to_twin(packet, class_of(packet, &headers));
}

void local_deliver_other(struct rte_mbuf *packet, rte_be16_t type)
{
    if (type == RTE_BE16(RTE_ETHER_TYPE_ARP))
        handover_to_twin(packet, TWIN_URGENT);
    else if (packet_link(packet)->kind == LINK_ETHERNET)
        handover_to_twin(packet, TWIN_ORDINARY);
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
        packet_skip(packet, -RTE_ETHER_HDR_LEN);
        ethernet_send_frame(ethernet_own_queue(link), packet);
    }
}

static void send_datagram(struct rte_mbuf *packet, const struct exit *exit, const struct headers *headers)
{
    if (!send_queue_has_room(exit->queue))
        drop(packet, DROP_ib_queue_full);
    else if (headers)
        fit_and_send(packet, exit);
    else
        send_queue_add(exit->queue, packet, RTE_BE16(RTE_ETHER_TYPE_ARP), exit->target);
}

static struct exit datagram_exit(struct link *link, uint32_t mtu, struct datagram_target target)
{
    return (struct exit){.link = link,
                         .end = {.mtu = RTE_MIN(mtu, (uint32_t)link->mtu), .mss = MSS_UNSET},
                         .queue = datagram_own_sends(link->datagram),
                         .target = target};
}

static void send_to_group(struct rte_mbuf *packet, struct link *link, const struct headers *headers)
{
    const struct fabric *fabric = &link->datagram->fabric;
    /* From the IP address, since the MAC has lost some of its bits. */
    union address mgid = headers && address_is_multicast(headers->destination)
                             ? mgid_for(headers->destination, fabric->broadcast)
                             : fabric->broadcast;
    const struct group *group = group_find(link, mgid);

    if (!group) {
        hold_for_address(packet, link, mgid, WAIT_GROUP);
        return;
    }

    struct exit exit =
        datagram_exit(link, fabric->mtu, (struct datagram_target){group->path, MULTICAST_QPN, fabric->qkey});
    send_datagram(packet, &exit, headers);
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
        struct exit exit = datagram_exit(link, peer->datagram_mtu, peer_target(peer, link));

        send_datagram(packet, &exit, headers);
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

    if (ethertype_is_ip(frame->ether_type)) {
        headers = &parsed;
        headers_parse(headers, packet_data(packet), packet->data_len);
    }
    if (!link->up)
        drop(packet, DROP_link_down);
    else if (link->kind == LINK_ETHERNET)
        send_on_ethernet(packet, link, headers);
    else if (rte_is_multicast_ether_addr(&frame->dst_addr))
        send_to_group(packet, link, headers);
    else
        send_to_peer(packet, link, headers);
}

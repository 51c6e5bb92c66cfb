#include "twin/gate.h"

#include "packet/headers.h"
#include "tables/neighbours.h"
#include "tables/routes.h"

/* The last byte of the destination MAC tells the nftables rules how the frame was really addressed. */
enum gate_kind { GATE_UNICAST, GATE_BROADCAST, GATE_MULTICAST, GATE_BRIDGED_AT_TTL_255 };

struct proofs proofs;

/*
 * ND, IGMP, MLD and VRRP need no proof, so that hosts still find the gateway and a pair keeps one master when
 * the rules are missing. Their TTL or destination shows that Linux cannot have forwarded them.
 */
static bool is_link_control(const struct headers *headers, uint32_t size)
{
    if (headers_are_nd(headers, size))
        return headers_ttl(headers) == UINT8_MAX;
    if (!address_is_multicast(headers->destination))
        return false;
    return headers->protocol == PROTOCOL_VRRP ? headers_ttl(headers) == UINT8_MAX
                                              : headers_are_membership(headers, size);
}

/* Returns whether Linux will send the packet out of another member of the bridge that it came from. */
static bool crosses_bridge(const struct rte_mbuf *packet, const struct headers *headers)
{
    const struct link *from = packet_link(packet);

    if (!from->bridge || !packet_is_forwarded(packet) || !address_is_routable(headers->destination))
        return false;

    const struct next_hop *hop = next_hop_on(route_lookup(from->vrf, headers->destination), from->bridge);
    if (!hop)
        return false;

    const struct neighbour *next = neighbour_find(hop->link, next_hop_address(hop, headers->destination));
    return !next || neighbour_link(next) != from;
}

/*
 * Linux decrements the TTL, which a bridge must not do, so it is incremented first. A TTL of 255 cannot be,
 * so the nftables rules restore that one.
 */
static enum gate_kind increment_ttl(const struct headers *headers)
{
    if (headers_ttl(headers) == UINT8_MAX)
        return GATE_BRIDGED_AT_TTL_255;
    if (headers->is_ipv6) {
        headers->ipv6->hop_limits++;
    } else {
        headers->ipv4->time_to_live++;
        ip_set_length(headers->ipv4, rte_be_to_cpu_16(headers->ipv4->total_length));
    }
    return GATE_UNICAST;
}

void gate_address(struct rte_mbuf *packet)
{
    struct rte_ether_hdr *frame = packet_ethernet_header(packet);
    enum gate_kind kind = GATE_UNICAST;
    struct headers headers;

    if (!ethertype_is_ip(frame->ether_type))
        return;
    headers_parse(&headers, packet_data(packet), packet->data_len);
    if (is_link_control(&headers, packet->data_len))
        return;
    if (rte_is_multicast_ether_addr(&frame->dst_addr))
        kind = rte_is_broadcast_ether_addr(&frame->dst_addr) ? GATE_BROADCAST : GATE_MULTICAST;
    else if (crosses_bridge(packet, &headers))
        kind = increment_ttl(&headers);
    frame->dst_addr = (struct rte_ether_addr){{0x0a, 0x67, 0x61, 0x74, 0x65, kind}};
}

/* This check is needed because a raw socket can put any bytes on a twin. */
static bool has_whole_header(const struct rte_ether_hdr *frame, size_t size)
{
    const struct rte_ipv4_hdr *ip = (const struct rte_ipv4_hdr *)(frame + 1);

    return size >= IPV4_HEADER && size >= (ip_is_ipv6(ip) ? IPV6_HEADER : rte_ipv4_hdr_len(ip));
}

bool gate_lets_out(struct rte_ether_hdr *frame, size_t size)
{
    struct headers headers;

    if (!ethertype_is_ip(frame->ether_type))
        return true;
    for (unsigned i = 0; i < proofs.count; i++)
        if (rte_is_same_ether_addr(&frame->src_addr, &proofs.macs[i]))
            return true;
    size -= RTE_ETHER_HDR_LEN;
    if (!has_whole_header(frame, size))
        return false;
    headers_parse(&headers, frame + 1, size);
    return is_link_control(&headers, size);
}

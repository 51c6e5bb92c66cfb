#include "ip/check.h"

#include <netinet/ip.h>

#include "base/counters.h"
#include "packet/checksum.h"
#include "packet/headers.h"

static bool refuse(struct rte_mbuf *packet, enum drop_reason reason)
{
    drop(packet, reason);
    return false;
}

static bool check_options(struct rte_mbuf *packet, const uint8_t *option, const uint8_t *end)
{
    for (uint32_t size; (size = option_size(option, end)) > 0; option += size)
        if (option[0] == IPOPT_LSRR || option[0] == IPOPT_SSRR)
            return refuse(packet, DROP_source_route);
    return option == end || option[0] == IPOPT_END || refuse(packet, DROP_bad_header);
}

static bool check_ipv4(struct rte_mbuf *packet)
{
    const struct rte_ipv4_hdr *ip = packet_data(packet);
    const uint8_t *bytes = packet_data(packet);

    if (packet->pkt_len < IPV4_HEADER)
        return refuse(packet, DROP_truncated);

    uint32_t header_size = rte_ipv4_hdr_len(ip), length = rte_be_to_cpu_16(ip->total_length);
    if (ip->version != 4 || header_size < IPV4_HEADER || length < header_size)
        return refuse(packet, DROP_bad_header);
    if (length > packet->pkt_len)
        return refuse(packet, DROP_truncated);
    if (checksum_sum(ip, header_size) != 0xffff)
        return refuse(packet, DROP_bad_checksum);
    packet_truncate(packet, length);
    return check_options(packet, bytes + IPV4_HEADER, bytes + header_size);
}

static bool check_ipv6(struct rte_mbuf *packet)
{
    const struct rte_ipv6_hdr *ip = packet_data(packet);

    if (packet->pkt_len < IPV6_HEADER)
        return refuse(packet, DROP_truncated);

    uint32_t length = IPV6_HEADER + rte_be_to_cpu_16(ip->payload_len);
    /* A hop-by-hop header with a payload length of 0 marks a jumbogram, which no link here can carry. */
    if (!ip_is_ipv6(ip) || (length == IPV6_HEADER && ip->proto == IPPROTO_HOPOPTS))
        return refuse(packet, DROP_bad_header);
    if (length > packet->pkt_len)
        return refuse(packet, DROP_truncated);
    packet_truncate(packet, length);
    return true;
}

bool ip_check(struct rte_mbuf *packet, rte_be16_t type)
{
    return type == RTE_BE16(RTE_ETHER_TYPE_IPV4) ? check_ipv4(packet) : check_ipv6(packet);
}

/* A router's checks of the IP header (RFC 1812 section 5.2.2, RFC 8200). */
#pragma once

#include "base/checksum.h"
#include "base/counters.h"
#include "base/headers.h"
#include "base/packet.h"

/* Each returns whether the packet goes on, less any padding. Otherwise it has been dropped. */
bool ipv4_check_fully(struct rte_mbuf *packet);
bool ipv6_check_fully(struct rte_mbuf *packet);

static inline bool ipv4_check(struct rte_mbuf *packet)
{
    const struct rte_ipv4_hdr *ip = packet_data(packet);
    uint32_t words[IPV4_HEADER / 4];

    memcpy(words, ip, sizeof(words));
    uint64_t sum = (uint64_t)words[0] + words[1] + words[2] + words[3] + words[4];
    /* A right header sums to 0xffff in one's complement, which is to a multiple of it. */
    if (likely(ip->version_ihl == RTE_IPV4_VHL_DEF && sum % 0xffff == 0 &&
               rte_be_to_cpu_16(ip->total_length) == packet->pkt_len && packet->pkt_len >= IPV4_HEADER))
        return true;
    return ipv4_check_fully(packet);
}

static inline bool ipv6_check(struct rte_mbuf *packet)
{
    const struct rte_ipv6_hdr *ip = packet_data(packet);

    if (likely(ip_is_ipv6(ip) && ip->payload_len != 0 &&
               rte_be_to_cpu_16(ip->payload_len) + (uint32_t)IPV6_HEADER == packet->pkt_len))
        return true;
    return ipv6_check_fully(packet);
}

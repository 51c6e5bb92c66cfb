/* Chooses one of a multipath route's next hops for each flow (ECMP), and avoids dead ones. */
#pragma once

#include "packet/burst.h"
#include "packet/tuple.h"
#include "tables/next_hops.h"

/*
 * Returns the next hop for the flow of a packet of `size` contiguous bytes. If `link` is given, only next
 * hops on it are considered, and there must be one. `is_detour` is set if a live next hop replaces the flow's
 * usual one.
 */
const struct next_hop *multipath_choose(const struct next_hop *multipath, const struct link *link,
                                        const struct headers *headers, uint32_t size, bool *is_detour);

/* Does the same for the flows of one bucket. */
const struct next_hop *multipath_choose_for(const struct next_hop *multipath, const struct link *link,
                                            unsigned bucket, bool *is_detour);

static inline unsigned multipath_hash(uint64_t addresses, uint32_t ports)
{
    const uint64_t odd = 0x9e3779b97f4a7c15;

    return (rte_bswap64(addresses * odd) + ports) * odd / (UINT64_MAX / MULTIPATH_BUCKETS + 1);
}

unsigned multipath_parse_bucket(uint8_t *ip, uint32_t size);

/* Returns the bucket of a packet without IP options or extension headers. TCP and UDP need no parsing. */
static __rte_always_inline unsigned multipath_bucket(uint8_t *ip, uint32_t size, bool is_ipv6)
{
    const struct rte_ipv4_hdr *ipv4 = (const void *)ip;
    const uint8_t protocol = is_ipv6 ? ((const struct rte_ipv6_hdr *)ip)->proto : ipv4->next_proto_id;
    const uint32_t ip_size = is_ipv6 ? IPV6_HEADER : IPV4_HEADER;

    if (unlikely(!((protocol == IPPROTO_TCP) | (protocol == IPPROTO_UDP)) ||
                 size < ip_size + sizeof(struct rte_udp_hdr) ||
                 (!is_ipv6 && ipv4->fragment_offset & RTE_BE16(IPV4_FRAGMENT_BITS))))
        return multipath_parse_bucket(ip, size);
    return multipath_hash(tuple_addresses_in(ip, is_ipv6), *(const any_uint32 *)(ip + ip_size));
}

/*
 * Call this for a packet whose egress link Linux will choose. Linux hashes the IPv6 flow label, which differs
 * between the two directions. Unless it is cleared, an ICMP error would not follow the flow that it quotes.
 */
void multipath_clear_flow_label(const struct headers *headers, uint32_t size);

/*
 * Applies NAT to a packet of an offloaded flow, giving it the addresses and ports that Linux would. Checksums
 * are adjusted and not recomputed, so a wrong one stays wrong.
 */
#pragma once

#include "netfilter/offloads.h"
#include "packet/burst.h"

/* This adds in one's complement, so the result runs from 1 to 0xffff unless both are 0. */
static inline uint16_t sum_of_two(uint16_t a, uint16_t b)
{
    uint16_t sum;
    bool carry = __builtin_add_overflow(a, b, &sum);

    return sum + carry;
}

static inline void rewrite_transport(const struct offload *offload, uint8_t *transport)
{
    uint16_t *checksum = (uint16_t *)(transport + offload->checksum_offset);
    uint16_t changed = sum_of_two(*checksum, offload->transport_change) - offload->is_tcp;

    /* A UDP checksum of zero means that there is none, and must stay zero. */
    *checksum = *checksum | offload->is_tcp ? changed : 0;
    *(any_uint32 *)transport = offload->new_ports;
}

static inline void rewrite_ipv4_checksum(const struct offload *offload, uint16_t *checksum)
{
    *checksum = sum_of_two(*checksum, offload->ip_change) - 1;
}

static inline void rewrite_ipv4(const struct offload *offload, struct rte_ipv4_hdr *ip)
{
    rewrite_ipv4_checksum(offload, (uint16_t *)((uint8_t *)ip + offsetof(struct rte_ipv4_hdr, hdr_checksum)));
    *(any_uint64 *)&ip->src_addr = offload->new_addresses;
}

static inline void rewrite_ipv6(const struct offload *offload, struct rte_ipv6_hdr *ip)
{
    const struct tuple *after = &offload_details(offload)->after;

    memcpy(&ip->src_addr, &after->source, sizeof(after->source));
    memcpy(&ip->dst_addr, &after->destination, sizeof(after->destination));
}

/* Giving an offloaded flow's packet the addresses and ports that Linux would. A wrong checksum stays wrong.
 */
#pragma once

#include "base/burst.h"
#include "tables/offloads.h"

static inline uint16_t checksum_changed(uint16_t field, uint16_t change)
{
    uint32_t sum = (uint16_t)~field + change;

    return ~(sum + (sum >> 16));
}

static inline void rewrite_transport(const struct offload *offload, uint8_t *transport)
{
    uint16_t *checksum = (uint16_t *)(transport + offload->checksum_offset);
    uint16_t changed = checksum_changed(*checksum, offload->transport_change) ?: offload->zero_checksum;

    /* UDP has zero for "none", which must stay so. */
    *checksum = *checksum == 0 ? changed & ~offload->zero_checksum : changed;
    *(any_uint32 *)transport = offload->new_ports;
}

static inline void rewrite_ipv4(const struct offload *offload, struct rte_ipv4_hdr *ip)
{
    ip->hdr_checksum = checksum_changed(ip->hdr_checksum, offload->ip_change);
    *(any_uint64 *)&ip->src_addr = offload->new_addresses;
}

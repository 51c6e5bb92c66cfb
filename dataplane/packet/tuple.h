/* The 5-tuple of addresses, ports and protocol, which identifies one direction of a TCP or UDP flow. */
#pragma once

#include <rte_udp.h>

#include "packet/headers.h"

struct tuple {
    union address source, destination;
    rte_be16_t source_port, destination_port;
    uint8_t protocol;
    uint16_t
        vrf; /* Tenants may have equal tuples, so this is the number of the VRF in which a link has it. */
};

/*
 * Reads the tuple of a packet of `size` contiguous bytes, and returns whether it has one. Of a fragmented
 * packet, only the first fragment has.
 */
static inline bool tuple_of(struct tuple *tuple, const struct headers *headers, uint32_t size, unsigned vrf)
{
    const struct rte_udp_hdr *ports = (const struct rte_udp_hdr *)(headers->bytes + headers->ip_size);

    if (!headers->tcp && !(headers->protocol == IPPROTO_UDP && headers->ip_size + sizeof(*ports) <= size))
        return false;
    *tuple = (struct tuple){headers->source, headers->destination, ports->src_port,
                            ports->dst_port, headers->protocol,    vrf};
    return !headers->is_in_transit;
}

static inline struct tuple tuple_reversed(const struct tuple *tuple)
{
    return (struct tuple){tuple->destination, tuple->source,   tuple->destination_port,
                          tuple->source_port, tuple->protocol, tuple->vrf};
}

/* Returns both ports as they lie in the header. */
static inline uint32_t tuple_ports(const struct tuple *tuple)
{
    return tuple->source_port | (uint32_t)tuple->destination_port << 16;
}

static inline uint64_t hash_ipv6_pair(union address source, union address destination)
{
    const uint64_t odd = 0x9e3779b97f4a7c15;
    uint64_t hash = rte_bswap64(source.halves[0]) * odd + rte_bswap64(source.halves[1]);

    return (hash * odd + rte_bswap64(destination.halves[0])) * odd + rte_bswap64(destination.halves[1]);
}

/* Returns both IPv4 addresses as they lie in the header, or a hash of the two IPv6 addresses. */
static inline uint64_t tuple_addresses(const struct tuple *tuple)
{
    if (address_is_ipv4(tuple->source))
        return tuple->source.words[3] | (uint64_t)tuple->destination.words[3] << 32;
    return hash_ipv6_pair(tuple->source, tuple->destination);
}

/* Returns the same for the addresses in an IP header. */
static __rte_always_inline uint64_t tuple_addresses_in(const uint8_t *ip, bool is_ipv6)
{
    const uint8_t *source = ip_source_bytes(ip, is_ipv6);

    return is_ipv6
               ? hash_ipv6_pair(address_from_ipv6(source), address_from_ipv6(source + sizeof(union address)))
               : *(const any_uint64 *)source;
}

static inline bool tuple_equal(const struct tuple *a, const struct tuple *b)
{
    return address_equal(a->source, b->source) && address_equal(a->destination, b->destination) &&
           tuple_ports(a) == tuple_ports(b) && a->protocol == b->protocol && a->vrf == b->vrf;
}

enum { TCP_STATE_FLAGS = RTE_TCP_SYN_FLAG | RTE_TCP_FIN_FLAG | RTE_TCP_RST_FLAG };

static inline bool headers_open_or_close(const struct headers *headers)
{
    return headers->tcp && headers->tcp->tcp_flags & TCP_STATE_FLAGS;
}

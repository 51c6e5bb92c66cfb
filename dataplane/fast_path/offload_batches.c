/* The two loops in this file are not inlined, because each needs all the registers. */
#include "fast_path/offload_batches.h"

#include "netfilter/rewrite.h"
#include "tables/links.h"

static inline uint64_t addresses_of(const uint8_t *ip)
{
    return *(const any_uint64 *)(ip + offsetof(struct rte_ipv4_hdr, src_addr));
}

static inline uint32_t ports_of(const uint8_t *ip)
{
    return *(const any_uint32 *)(ip + IPV4_HEADER);
}

/* Each step runs over the whole burst before the next, so that its cache misses overlap. */
__rte_noinline void offloads_guess(const struct burst *burst, unsigned l3_offset, struct offload **guesses)
{
    const struct offloads table = offloads;
    const unsigned count = burst->count;
    uint32_t hashes[BURST_MAX];

    for (unsigned i = 0; i < count; i++) {
        const uint8_t *ip = head_ip_header(burst->packets[i]) + l3_offset;
        hashes[i] = offload_hash(addresses_of(ip), ports_of(ip));
        rte_prefetch0(&table.buckets[hashes[i] & table.bucket_mask]);
    }
    for (unsigned i = 0; i < count; i++) {
        guesses[i] = offload_guess(table, hashes[i]);
        rte_prefetch0(guesses[i]);
    }
}

/* `key` has the link and the state. This adds the packet's ports and protocol. */
static inline bool is_of_flow(const uint8_t *ip, const struct offload *offload, uint64_t key)
{
    key |= offload_key(ports_of(ip), ((const struct rte_ipv4_hdr *)ip)->next_proto_id, 0, false, 0);
    return offload->addresses == addresses_of(ip) &&
           atomic_load_explicit(&offload->key, memory_order_relaxed) == key;
}

/*
 * The packet must be a valid, unfragmented one without IP options that has TTL to spare and no SYN, FIN or
 * RST. The caller checks its length.
 */
static inline bool is_eligible(const uint8_t *ip, const struct offload *offload)
{
    const struct rte_ipv4_hdr *header = (const struct rte_ipv4_hdr *)ip;
    const any_uint32 *words = (const any_uint32 *)ip;
    const uint64_t version_and_fragment = 0xff | (uint64_t)RTE_BE16(IPV4_FRAGMENT_BITS) << 48;

    return (*(const any_uint64 *)ip & version_and_fragment) == RTE_IPV4_VHL_DEF &&
           ((uint64_t)words[0] + words[1] + words[2] + words[3] + words[4]) % 0xffff == 0 &&
           header->time_to_live > 1 &&
           !(((const struct rte_tcp_hdr *)(header + 1))->tcp_flags & offload->state_flags);
}

__rte_noinline unsigned offloads_rewrite_batch(struct burst *burst, unsigned l3_offset,
                                               struct offload *const *guesses, uint32_t generation,
                                               struct batch *batch)
{
    const struct link *link = &links[burst->metadata[0].port & PACKET_LINK_MASK];
    const uint32_t port_and_type = link->number | (uint32_t)RTE_BE16(RTE_ETHER_TYPE_IPV4) << 16;
    const uint64_t key = offload_key(0, 0, link_or_bridge(link)->number, false, OFFLOAD_ACTIVE);
    const uint64_t cached_hop =
        atomic_load_explicit(&guesses[batch->first]->cached_hop, memory_order_relaxed);
    /* If the route has no router, each destination is its own neighbour, so the batch must share that too. */
    const uint64_t addresses = guesses[batch->first]->new_addresses,
                   shared = cached_hop >> 63 ? ~UINT64_C(0) << 32 : 0;
    const size_t count = (uint32_t)cached_hop == generation ? burst->count : 0;
    uint32_t longest = 0, bytes = 0;
    size_t next = batch->first;

    for (; next < count; next++) {
        struct offload *offload = guesses[next];
        uint8_t *ip = head_ip_header(burst->packets[next]) + l3_offset;
        uint32_t room = burst->metadata[next].length, length = rte_bswap32(*(const any_uint32 *)ip) & 0xffff;

        if (unlikely(!is_of_flow(ip, offload, key) || !is_eligible(ip, offload) || length > room ||
                     length < offload->headers_size ||
                     *(const any_uint32 *)&burst->metadata[next].port != port_and_type ||
                     atomic_load_explicit(&offload->cached_hop, memory_order_relaxed) != cached_hop ||
                     (offload->new_addresses ^ addresses) & shared))
            break;
        if (length != room)
            burst->metadata[next].length = length;
        longest = RTE_MAX(longest, length);
        bytes += length;
        offload_count(offload, length);
        rewrite_ipv4(offload, (struct rte_ipv4_hdr *)ip);
        rewrite_transport(offload, ip + IPV4_HEADER);
    }
    batch->count = next - batch->first;
    batch->longest = longest;
    batch->bytes = bytes;
    return (uint16_t)(cached_hop >> 32);
}

#include "fast_path/offloaded.h"

#include "base/counters.h"
#include "netfilter/rewrite.h"
#include "tables/routes.h"

static __rte_always_inline uint8_t *transport_of(uint8_t *ip, bool is_ipv6)
{
    return ip + (is_ipv6 ? IPV6_HEADER : IPV4_HEADER);
}

/* Finds the entry that each packet probably has. With two loops, the cache misses of each overlap. */
static __rte_always_inline void guess(const struct pipeline *pipeline, packet_set packets,
                                      struct offload **guesses, bool is_ipv6)
{
    const struct offload_index *index = offloads.index;
    struct offload *const entries = offloads.entries;
    const uint32_t mask = index->mask;
    uint32_t hashes[BURST_MAX];

    PACKET_FOREACH (place, packets) {
        uint8_t *ip = pipeline->ips[place];

        hashes[place] =
            offload_hash(tuple_addresses_in(ip, is_ipv6), *(any_uint32 *)transport_of(ip, is_ipv6));
        rte_prefetch0(&index->buckets[hashes[place] & mask]);
    }
    PACKET_FOREACH (place, packets) {
        guesses[place] = offload_guess(entries, &index->buckets[hashes[place] & mask], hashes[place]);
        rte_prefetch0(guesses[place]);
        if (is_ipv6)
            rte_prefetch0(&offload_details(guesses[place])->before);
    }
}

/* The packet must be whole, and no SYN, FIN or RST, which Linux has to see. */
static __rte_always_inline bool is_of_flow(uint8_t *ip, uint32_t length, uint64_t link_key,
                                           const struct offload *offload, bool is_ipv6)
{
    const struct rte_ipv4_hdr *ipv4 = (const void *)ip;
    const struct rte_ipv6_hdr *ipv6 = (const void *)ip;
    const uint8_t *transport = transport_of(ip, is_ipv6);
    const uint64_t key = link_key | offload_key(*(const any_uint32 *)transport,
                                                is_ipv6 ? ipv6->proto : ipv4->next_proto_id, 0, is_ipv6, 0);

    if (atomic_load_explicit(&offload->key, memory_order_relaxed) != key || length < offload->headers_size ||
        ((const struct rte_tcp_hdr *)transport)->tcp_flags & offload->state_flags)
        return false;
    if (is_ipv6)
        return memcmp(&ipv6->src_addr, &offload_details(offload)->before, 2 * sizeof(union address)) == 0;
    return offload->addresses == tuple_addresses_in(ip, false) &&
           !(ipv4->fragment_offset & RTE_BE16(IPV4_FRAGMENT_BITS));
}

/* Linux accepted the flow toward one link only, so it is punted again if its route has moved. */
static __rte_noinline bool check_route(struct offload *offload, const struct link *from, uint32_t version)
{
    if (route_lookup(from->vrf, offload_details(offload)->after.destination)->link != &links[offload->egress])
        return false;
    atomic_store_explicit(&offload->routes_version, version, memory_order_relaxed);
    return true;
}

static __rte_always_inline void rewrite(struct pipeline *pipeline, size_t place,
                                        const struct offload *offload, uint8_t *ip, bool is_ipv6)
{
    rewrite_transport(offload, transport_of(ip, is_ipv6));
    if (is_ipv6) {
        rewrite_ipv6(offload, (struct rte_ipv6_hdr *)ip);
        pipeline->hosts[place] = host_word(ip_destination_bytes(ip, true), true);
        return;
    }
    rewrite_ipv4(offload, (struct rte_ipv4_hdr *)ip);
    rewrite_ipv4_checksum(offload, (uint16_t *)&pipeline->ttl_words[place] + 1);
    pipeline->hosts[place] = offload->new_addresses >> 32;
}

static __rte_always_inline void rewrite_family(struct pipeline *pipeline, packet_set packets,
                                               const uint64_t *link_keys, bool is_ipv6)
{
    const struct metadata *metadata = pipeline->burst->metadata;
    const uint32_t version = adjacencies->routes_seen;
    struct offload *guesses[BURST_MAX];

    guess(pipeline, packets, guesses, is_ipv6);
    pipeline->offloaded |= packets;
    PACKET_FOREACH (place, packets) {
        struct offload *offload = guesses[place];
        const uint16_t port = metadata[place].port;
        const uint32_t length = pipeline->lengths[place];
        uint8_t *ip = pipeline->ips[place];

        if (unlikely(port & PACKET_OFFLOADED) ||
            unlikely(!is_of_flow(ip, length, link_keys[port & PACKET_LINK_MASK], offload, is_ipv6)) ||
            (unlikely(atomic_load_explicit(&offload->routes_version, memory_order_relaxed) != version) &&
             !check_route(offload, pipeline_link(pipeline, place), version))) {
            pipeline->offloaded &= ~packet_bit(place);
            continue;
        }
        offload_count(offload, length);
        if (offload->is_translated)
            rewrite(pipeline, place, offload, ip, is_ipv6);
    }
}

__rte_noinline void rewrite_offloaded(struct pipeline *pipeline)
{
    uint64_t link_keys[LINK_MAX];

    /* No entry has a key of all ones, so nothing matches from a link that punts nothing. */
    PACKET_FOREACH (place, pipeline->link_samples) {
        const struct link *link = pipeline_link(pipeline, place);

        link_keys[link->number] =
            link->punts ? offload_key(0, 0, link_or_bridge(link)->number, false, OFFLOAD_ACTIVE) : UINT64_MAX;
    }
    rewrite_family(pipeline, pipeline->eligible & ~pipeline->ipv6, link_keys, false);
    rewrite_family(pipeline, pipeline->eligible & pipeline->ipv6, link_keys, true);
    counters.events[EVENT_offloaded] += __builtin_popcountl(pipeline->offloaded);
}

#include "fast_path/offloaded.h"

#include "base/counters.h"
#include "netfilter/punt.h"
#include "netfilter/rewrite.h"
#include "tables/routes.h"

/* This is what a link adds to the keys and hashes of its packets. */
struct ingress {
    uint64_t key;
    uint32_t vrf;
};

static __rte_always_inline uint8_t *transport_of(uint8_t *ip, bool is_ipv6)
{
    return ip + (is_ipv6 ? IPV6_HEADER : IPV4_HEADER);
}

/* Finds the entry that each packet probably has. With two loops, the cache misses of each overlap. */
static __rte_always_inline void guess(const struct pipeline *pipeline, packet_set packets,
                                      const struct ingress *ingresses, struct offload **guesses, bool is_ipv6)
{
    const struct offload_index *index = offloads.index;
    struct offload *const entries = offloads.entries;
    const uint32_t mask = index->mask;
    uint32_t hashes[BURST_MAX];

    PACKET_FOREACH (place, packets) {
        uint8_t *ip = pipeline->ips[place];

        hashes[place] =
            offload_hash(tuple_addresses_in(ip, is_ipv6), *(any_uint32 *)transport_of(ip, is_ipv6),
                         ingresses[pipeline->burst->metadata[place].port & PACKET_LINK_MASK].vrf);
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

static __rte_noinline bool check_route(struct offload *offload, uint32_t version)
{
    if (!offload_has_its_route(offload))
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

/* Returns the packets that NAT has taken to another VRF. */
static __rte_always_inline packet_set rewrite_family(struct pipeline *pipeline, packet_set packets,
                                                     const struct ingress *ingresses, bool is_ipv6)
{
    struct metadata *metadata = pipeline->burst->metadata;
    const uint32_t version = adjacencies->routes_seen;
    struct offload *guesses[BURST_MAX];
    packet_set crossed = 0;

    guess(pipeline, packets, ingresses, guesses, is_ipv6);
    pipeline->offloaded |= packets;
    PACKET_FOREACH (place, packets) {
        struct offload *offload = guesses[place];
        const uint16_t port = metadata[place].port;
        const uint32_t length = pipeline->lengths[place];
        uint8_t *ip = pipeline->ips[place];

        if (unlikely(port & PACKET_OFFLOADED) ||
            unlikely(!is_of_flow(ip, length, ingresses[port & PACKET_LINK_MASK].key, offload, is_ipv6)) ||
            (unlikely(atomic_load_explicit(&offload->routes_version, memory_order_relaxed) != version) &&
             !check_route(offload, version))) {
            pipeline->offloaded &= ~packet_bit(place);
            continue;
        }
        offload_count(offload, length);
        if (offload->translation == TRANSLATION_NONE)
            continue;
        rewrite(pipeline, place, offload, ip, is_ipv6);
        if (offload->translation == TRANSLATION_ACROSS_VRFS) {
            metadata[place].port = offload_port_after(offload, port);
            crossed |= packet_bit(place);
        }
    }
    return crossed;
}

static void find_vrf_again(struct pipeline *pipeline)
{
    pipeline->link_samples = all_packets(pipeline->burst);
    pipeline->vrf = pipeline_link(pipeline, 0)->vrf;
    PACKET_FOREACH (place, pipeline->link_samples)
        if (pipeline_link(pipeline, place)->vrf != pipeline->vrf)
            pipeline->vrf = NULL;
}

__rte_noinline void rewrite_offloaded(struct pipeline *pipeline)
{
    struct ingress ingresses[LINK_MAX];

    /* No entry has a key of all ones, so nothing matches from a link that punts nothing. */
    PACKET_FOREACH (place, pipeline->link_samples) {
        const struct link *link = pipeline_link(pipeline, place);
        const uint64_t key = offload_key(0, 0, link_or_bridge(link)->number, false, OFFLOAD_ACTIVE);

        ingresses[link->number] = (struct ingress){link->punts ? key : UINT64_MAX, link->vrf->number};
    }

    packet_set crossed = rewrite_family(pipeline, pipeline->eligible & ~pipeline->ipv6, ingresses, false);
    crossed |= rewrite_family(pipeline, pipeline->eligible & pipeline->ipv6, ingresses, true);
    if (crossed)
        find_vrf_again(pipeline);
    counters.events[EVENT_offloaded] += __builtin_popcountl(pipeline->offloaded);
}

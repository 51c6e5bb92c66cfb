/*
 * The flows that Linux has accepted and the workers now forward, an entry for each direction. The main thread
 * lists and unlists entries only inside workers_pause().
 */
#pragma once

#include <nmmintrin.h>
#include <stdatomic.h>

#include "packet/tuple.h"

/* A resting entry only keeps its counts. While it starts, its packets wait for those that Linux still has. */
enum offload_state { OFFLOAD_INACTIVE, OFFLOAD_STARTING, OFFLOAD_ACTIVE };

/* All that an IPv4 packet needs. */
struct __rte_cache_aligned offload {
    uint64_t addresses;
    _Atomic uint64_t key; /* see offload_key() */
    uint64_t new_addresses;
    uint32_t new_ports;
    uint16_t ip_change, transport_change; /* to the two checksums: see change_of() */
    _Atomic uint64_t packets, bytes;      /* nearly always of one worker, so added to without a lock */
    _Atomic uint64_t cached_hop;          /* see offload_way() */
    /* The protocol's differences, as data, so that a mix of TCP and UDP costs no branch. */
    uint8_t checksum_offset, headers_size, state_flags;
    uint8_t egress; /* the number of the link that Linux chose */
    uint16_t is_tcp;
};

struct offload_details {
    struct tuple before, after; /* of a packet as it comes, and as it leaves */
    /* The main thread's. */
    uint64_t packets_reported;
    uint32_t conntrack_id, next_free;
    bool has_fragments;
};

enum { OFFLOAD_NUMBERS = 1 << 21, OFFLOAD_WAYS = 8 };

/* A slot holds some bits of the hash above an entry's number. 0 is an empty slot, and an entry that is no
 * flow's. */
struct offload_bucket {
    alignas(__m128i) uint32_t slots[OFFLOAD_WAYS];
};

struct offloads {
    struct offload *entries;
    struct offload_details *details;
    struct offload_bucket *buckets;
    uint32_t bucket_mask, count;
    uint32_t end; /* no entry from this number on is in use */
};

extern struct offloads offloads;

static inline uint64_t offload_key(uint32_t ports, uint8_t protocol, uint8_t link, bool is_ipv6,
                                   enum offload_state state)
{
    return ports | (uint64_t)protocol << 32 | (uint64_t)link << 40 | (uint64_t)is_ipv6 << 48 |
           (uint64_t)state << 56;
}

static inline enum offload_state offload_state(const struct offload *offload)
{
    return (enum offload_state)(atomic_load_explicit(&offload->key, memory_order_relaxed) >> 56);
}

/* The number of the link, or bridge, that its packets must come by. */
static inline uint8_t offload_ingress(const struct offload *offload)
{
    return atomic_load_explicit(&offload->key, memory_order_relaxed) >> 40;
}

/* The route that its last packet took, which holds for one generation of the tables. */
static inline uint64_t offload_pack_hop(uint32_t generation, uint16_t hop, bool is_on_link)
{
    return generation | (uint64_t)hop << 32 | (uint64_t)is_on_link << 63;
}

static inline struct offload_details *offload_details(const struct offload *offload)
{
    return &offloads.details[offload - offloads.entries];
}

static inline void offload_count(struct offload *offload, uint32_t length)
{
    atomic_store_explicit(&offload->packets,
                          atomic_load_explicit(&offload->packets, memory_order_relaxed) + 1,
                          memory_order_relaxed);
    atomic_store_explicit(&offload->bytes,
                          atomic_load_explicit(&offload->bytes, memory_order_relaxed) + length,
                          memory_order_relaxed);
}

static inline uint32_t offload_hash(uint64_t addresses, uint32_t ports)
{
    return _mm_crc32_u64(ports * 0x9e3779b1U, addresses);
}

/* As it lies in a slot, and never that of an empty one. */
static inline uint32_t offload_tag(uint32_t hash)
{
    return (hash & -OFFLOAD_NUMBERS) | OFFLOAD_NUMBERS;
}

/* Nearly always the entry with that hash, if there is one. The caller compares its key. */
static inline struct offload *offload_guess(struct offloads table, uint32_t hash)
{
    const __m128i *slots = (const __m128i *)table.buckets[hash & table.bucket_mask].slots;
    const __m128i tag = _mm_set1_epi32((int)offload_tag(hash));
    /* Of a slot with that tag only the number is left, which is less than any other slot. */
    __m128i least = _mm_min_epu32(slots[0] ^ tag, slots[1] ^ tag);

    least = _mm_min_epu32(least, _mm_shuffle_epi32(least, _MM_SHUFFLE(1, 0, 3, 2)));
    least = _mm_min_epu32(least, _mm_shuffle_epi32(least, _MM_SHUFFLE(2, 3, 0, 1)));

    uint32_t number = _mm_cvtsi128_si32(least);
    return &table.entries[number < OFFLOAD_NUMBERS ? number : 0];
}

/* For any thread. NULL if there is none. */
struct offload *offload_find(const struct tuple *before);

/* The rest is the main thread's. */

/* Reserves addresses only. Memory is taken as entries are. */
int offloads_init(void);
void offload_set_state(struct offload *offload, enum offload_state state);
/* NULL unless the entry with that number is in use. */
struct offload *offload_at(uint32_t number);

/* A larger index is made while the workers run, and takes the old one's place with the next offload_add(). */
void offloads_make_room(unsigned more);
/* For workers_pause(). NULL if it has no place. */
struct offload *offload_add(const struct tuple *before);
void offload_configure(struct offload *offload, const struct tuple *after, uint8_t ingress, uint8_t egress);
void offload_remove(struct offload *offload);

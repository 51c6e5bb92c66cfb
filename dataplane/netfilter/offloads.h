/*
 * The table of offloaded flows, which Linux has accepted and the workers now forward by themselves. Each
 * direction of a flow has its own entry. offload/start.c adds the entries, and offload/start.h explains the
 * whole process.
 *
 * The main thread changes the table while the workers run. They read the rest of an entry only after finding
 * that its state is not OFFLOAD_INACTIVE.
 */
#pragma once

#include <nmmintrin.h>
#include <stdatomic.h>

#include "base/limits.h"
#include "packet/tuple.h"

/*
 * An inactive entry only keeps its counters, and its packets are punted. While an entry is starting, the
 * workers hold its packets until Linux has forwarded the earlier ones.
 */
enum offload_state { OFFLOAD_INACTIVE, OFFLOAD_STARTING, OFFLOAD_ACTIVE };

/*
 * NAT changes nothing, or an address or a port, or it also takes the packet to another VRF. Such a packet
 * then goes on as if it had come from its egress link, so that the routes of that VRF apply, and its ICMP
 * errors go to that twin.
 */
enum translation { TRANSLATION_NONE, TRANSLATION_IN_VRF, TRANSLATION_ACROSS_VRFS };

/* This one cache line has all that the fast path needs for an IPv4 packet. */
struct __rte_cache_aligned offload {
    uint64_t addresses;
    _Atomic uint64_t key; /* See offload_key(). */
    uint64_t new_addresses;
    uint32_t new_ports;
    uint16_t ip_change, transport_change; /* NAT adds these to the checksums; see change_of(). */
    /* Nearly always one worker alone counts a flow, so these are added to without a lock. */
    _Atomic uint64_t packets, bytes;
    /* The differences between TCP and UDP are stored as data, so that a mix of both costs no branch. */
    uint8_t checksum_offset, headers_size, state_flags;
    uint8_t translation; /* This is an enum translation. */
    uint16_t egress;     /* This is the number of the link that Linux chose. */
    uint16_t is_tcp;
    _Atomic uint32_t routes_version; /* At this version, a worker saw that the route leads to `egress`. */
};

struct offload_details {
    struct tuple before, after; /* These are a packet's tuples before and after NAT. */
    uint16_t home; /* This is the number of the VRF whose rules and routes decide about the flow. */
    /* Only the main thread uses the rest. */
    uint16_t zone;
    uint64_t packets_reported;
    uint32_t conntrack_id, next_free;
    bool has_fragments;
};

enum { OFFLOAD_NUMBERS = 1 << 21, OFFLOAD_WAYS = 8 };

/*
 * A slot holds an entry's number in its low bits, and part of the hash, the tag, above them. An empty slot is
 * 0, and entry 0 never belongs to a flow.
 */
struct offload_bucket {
    alignas(__m128i) _Atomic uint32_t slots[OFFLOAD_WAYS];
};

struct offload_index {
    uint32_t mask;
    alignas(RTE_CACHE_LINE_SIZE) struct offload_bucket buckets[];
};

struct offloads {
    struct offload *entries;
    struct offload_details *details;
    _Atomic(struct offload_index *) index;
    _Atomic uint32_t count;
    uint32_t end; /* No entry from this number on is in use. */
};

extern struct offloads offloads;

static inline uint64_t offload_key(uint32_t ports, uint8_t protocol, uint16_t link, bool is_ipv6,
                                   enum offload_state state)
{
    return ports | (uint64_t)protocol << 32 | (uint64_t)link << 40 | (uint64_t)is_ipv6 << 55 |
           (uint64_t)state << 56;
}

static inline enum offload_state offload_state(const struct offload *offload)
{
    return (enum offload_state)(atomic_load_explicit(&offload->key, memory_order_acquire) >> 56);
}

/* Returns the number of the link or bridge on which the flow's packets must arrive. */
static inline uint16_t offload_ingress(const struct offload *offload)
{
    return (atomic_load_explicit(&offload->key, memory_order_relaxed) >> 40) % LINK_MAX;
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

static inline uint32_t offload_hash(uint64_t addresses, uint32_t ports, uint32_t vrf)
{
    return _mm_crc32_u64(ports * 0x9e3779b1U + vrf, addresses);
}

static inline uint32_t offload_hash_of(const struct tuple *tuple)
{
    return offload_hash(tuple_addresses(tuple), tuple_ports(tuple), tuple->vrf);
}

/* Returns a packet's `port` field with the flow's egress as its link. */
static inline uint16_t offload_port_after(const struct offload *offload, uint16_t port)
{
    return (port & -LINK_MAX) | offload->egress;
}

/* Returns the tag as it lies in a slot. One bit is always set, so that it never matches an empty slot. */
static inline uint32_t offload_tag(uint32_t hash)
{
    return (hash & -OFFLOAD_NUMBERS) | OFFLOAD_NUMBERS;
}

/*
 * Looks only in the bucket that the hash selects, which nearly always has the flow's entry if there is one.
 * The caller must compare the entry's key. With no match, this returns entry 0.
 */
static inline struct offload *offload_guess(struct offload *entries, const struct offload_bucket *bucket,
                                            uint32_t hash)
{
    const __m128i *slots = (const __m128i *)bucket->slots;
    const __m128i tag = _mm_set1_epi32((int)offload_tag(hash));
    /* After the XOR, a slot with the right tag has only its number left, and so is the smallest. */
    __m128i least = _mm_min_epu32(slots[0] ^ tag, slots[1] ^ tag);

    least = _mm_min_epu32(least, _mm_shuffle_epi32(least, _MM_SHUFFLE(1, 0, 3, 2)));
    least = _mm_min_epu32(least, _mm_shuffle_epi32(least, _MM_SHUFFLE(2, 3, 0, 1)));

    uint32_t number = _mm_cvtsi128_si32(least);
    return &entries[number < OFFLOAD_NUMBERS ? number : 0];
}

/* Any thread may call this. It returns NULL if the flow has no entry. */
struct offload *offload_find(const struct tuple *before);

/* Only the main thread calls the rest. */

/* This reserves only address space. Memory is taken as entries come into use. */
int offloads_init(void);
void offload_set_state(struct offload *offload, enum offload_state state);
/* Returns the entry with that number, or NULL if it is not in use. */
struct offload *offload_at(uint32_t number);

/*
 * Switches to a larger index if one is needed. It then returns the former one, which the caller must pass to
 * offloads_free_index() once every worker has ended its round.
 */
struct offload_index *offloads_make_room(unsigned more);
void offloads_free_index(void *index);

/* The VRFs' counts go by `home`. */
unsigned offloads_count_in(unsigned home);
/* Returns an inactive entry, or NULL if there is no room. */
struct offload *offload_add(const struct tuple *before, unsigned home);
void offload_set_home(struct offload *offload, unsigned home);
/* The entry must be new, or have been inactive since every worker's round began. */
void offload_configure(struct offload *offload, const struct tuple *after, uint16_t ingress, uint16_t egress);
/* An entry is removed in these two steps, between which every worker must end its round. */
void offload_unlist(struct offload *offload);
void offload_free(struct offload *offload);

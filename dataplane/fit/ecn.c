#include "fit/ecn.h"

#include <nmmintrin.h>
#include <stdatomic.h>

#include "packet/segment.h"

enum { PLACES = 1 << 18 };

/* Each entry holds the hash of the last classic connection that mapped to it. All workers share them. */
static _Atomic uint32_t classic[PLACES];

static uint32_t hash_endpoint(const union address *address, rte_be16_t port)
{
    uint32_t hash = _mm_crc32_u64(_mm_crc32_u64(port, address->halves[0]), address->halves[1]);

    /* A CRC is linear. Without this step, two endpoints that swap some bits could keep the same sum. */
    return hash * (hash | 1);
}

/* The hash is the same for both directions. */
static uint32_t hash_of(const struct headers *headers)
{
    return hash_endpoint(&headers->source, headers->tcp->src_port) +
           hash_endpoint(&headers->destination, headers->tcp->dst_port);
}

static _Atomic uint32_t *place_of(uint32_t hash)
{
    return &classic[hash / (UINT32_MAX / PLACES + 1)];
}

static bool is_noted(uint32_t hash)
{
    return atomic_load_explicit(place_of(hash), memory_order_relaxed) == hash;
}

void ecn_note_handshake(const struct headers *headers)
{
    const uint8_t flags = headers->tcp->tcp_flags, both = RTE_TCP_ECE_FLAG | RTE_TCP_CWR_FLAG;
    const uint8_t classic_flags = flags & RTE_TCP_ACK_FLAG ? RTE_TCP_ECE_FLAG : both;
    uint32_t hash = hash_of(headers);

    if ((flags & both) == classic_flags && !tcp_has_ae(headers->tcp))
        atomic_store_explicit(place_of(hash), hash, memory_order_relaxed);
    else if (is_noted(hash))
        atomic_store_explicit(place_of(hash), ~hash, memory_order_relaxed);
}

bool ecn_is_classic(const struct headers *headers)
{
    return is_noted(hash_of(headers));
}

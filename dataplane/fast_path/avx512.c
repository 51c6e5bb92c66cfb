/* The version that works on sixteen packets at once. */
#include <immintrin.h>

#include "fast_path/versions.h"

#define TARGET __attribute__((target("avx512bw,avx512dq")))
#define VECTOR_FUNCTION static TARGET __rte_always_inline
#define INTERLEAVE(half, bits, a, b) (words) _mm512_unpack##half##_epi##bits((__m512i)(a), (__m512i)(b))

enum { LANES = 16 };

typedef uint32_t words __attribute__((vector_size(64)));
typedef uint64_t pointers __attribute__((vector_size(64), aligned(8)));
typedef __mmask16 lanes; /* This is the result of a comparison, for each lane. */

/* Loads 16 bytes from behind every fourth pointer, which is faster than four gathers. */
VECTOR_FUNCTION words load_rows(uint8_t *const *starts, unsigned offset)
{
    __m512i rows = _mm512_castsi128_si512(_mm_loadu_si128((const void *)(starts[0] + offset)));

    rows = _mm512_inserti32x4(rows, _mm_loadu_si128((const void *)(starts[4] + offset)), 1);
    rows = _mm512_inserti32x4(rows, _mm_loadu_si128((const void *)(starts[8] + offset)), 2);
    return (words)_mm512_inserti32x4(rows, _mm_loadu_si128((const void *)(starts[12] + offset)), 3);
}

/* Returns the even words of two vectors in memory, or the odd ones if `first` is 1. */
VECTOR_FUNCTION words every_other_word(const void *memory, unsigned first)
{
    const words places = (words){0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30} + first;

    return (words)_mm512_permutex2var_epi32(_mm512_loadu_si512(memory), (__m512i)places,
                                            _mm512_loadu_si512((const uint32_t *)memory + LANES));
}

VECTOR_FUNCTION lanes lanes_equal(words a, words b)
{
    return _mm512_cmpeq_epi32_mask((__m512i)a, (__m512i)b);
}

/* This compares signed numbers. */
VECTOR_FUNCTION lanes lanes_greater(words a, words b)
{
    return _mm512_cmpgt_epi32_mask((__m512i)a, (__m512i)b);
}

VECTOR_FUNCTION words choose(lanes condition, words then, words otherwise)
{
    return (words)_mm512_mask_blend_epi32(condition, (__m512i)otherwise, (__m512i)then);
}

VECTOR_FUNCTION packet_set set_of(lanes condition)
{
    return condition;
}

/* Stores LANES pointers, each that far from `base`. */
VECTOR_FUNCTION void store_pointers(void *memory, const void *base, words offsets)
{
    ((pointers *)memory)[0] =
        (uintptr_t)base + (pointers)_mm512_cvtepu32_epi64(_mm512_castsi512_si256((__m512i)offsets));
    ((pointers *)memory)[1] =
        (uintptr_t)base + (pointers)_mm512_cvtepu32_epi64(_mm512_extracti64x4_epi64((__m512i)offsets, 1));
}

/* Stores LANES bytes. The values must be below 256. */
VECTOR_FUNCTION void store_low_halves(void *memory, words values)
{
    _mm256_storeu_si256(memory, _mm512_cvtepi32_epi16((__m512i)values));
}

/* This is the reverse of set_of(), for the first LANES packets of the set. */
VECTOR_FUNCTION lanes lanes_of(packet_set set)
{
    return set;
}

/* Loads a word for each wanted lane, from its place in the array `base`. A place may be negative. */
VECTOR_FUNCTION words gather(lanes wanted, const void *base, words places, words otherwise)
{
    return (words)_mm512_mask_i32gather_epi32((__m512i)otherwise, wanted, (__m512i)places, base,
                                              sizeof(uint32_t));
}

#include "fast_path/check_vectors.h"
#include "fast_path/match_vectors.h"
#include "fast_path/walk_vectors.h"

const struct version avx512_version = {check_vectors, match_vectors, walk_vectors};

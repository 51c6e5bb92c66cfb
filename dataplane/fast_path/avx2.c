/* The version that works on eight packets at once. avx512.c explains the operations. */
#include <immintrin.h>

#include "fast_path/versions.h"

#define TARGET __attribute__((target("avx2")))
#define VECTOR_FUNCTION static TARGET __rte_always_inline
#define INTERLEAVE(half, bits, a, b) (words) _mm256_unpack##half##_epi##bits((__m256i)(a), (__m256i)(b))

enum { LANES = 8 };

typedef uint32_t words __attribute__((vector_size(32)));
typedef uint64_t pointers __attribute__((vector_size(32), aligned(8)));
typedef int32_t lanes __attribute__((vector_size(32)));

VECTOR_FUNCTION words load_rows(uint8_t *const *starts, unsigned offset)
{
    return (words)_mm256_loadu2_m128i((const void *)(starts[4] + offset), (const void *)(starts[0] + offset));
}

VECTOR_FUNCTION words every_other_word(const void *memory, unsigned first)
{
    const __m256 low = _mm256_loadu_ps(memory), high = _mm256_loadu_ps((const float *)memory + LANES);
    const __m256 chosen = first ? _mm256_shuffle_ps(low, high, 0xdd) : _mm256_shuffle_ps(low, high, 0x88);

    return (words)_mm256_permute4x64_epi64((__m256i)chosen, _MM_SHUFFLE(3, 1, 2, 0));
}

VECTOR_FUNCTION lanes lanes_equal(words a, words b)
{
    return a == b;
}

VECTOR_FUNCTION lanes lanes_greater(words a, words b)
{
    return (lanes)a > (lanes)b;
}

VECTOR_FUNCTION words choose(lanes condition, words then, words otherwise)
{
    return (words)_mm256_blendv_epi8((__m256i)otherwise, (__m256i)then, (__m256i)condition);
}

VECTOR_FUNCTION packet_set set_of(lanes condition)
{
    return _mm256_movemask_ps((__m256)condition);
}

VECTOR_FUNCTION void store_pointers(void *memory, const void *base, words offsets)
{
    ((pointers *)memory)[0] =
        (uintptr_t)base + (pointers)_mm256_cvtepu32_epi64(_mm256_castsi256_si128((__m256i)offsets));
    ((pointers *)memory)[1] =
        (uintptr_t)base + (pointers)_mm256_cvtepu32_epi64(_mm256_extracti128_si256((__m256i)offsets, 1));
}

VECTOR_FUNCTION void store_low_halves(void *memory, words values)
{
    const __m128i halves = _mm_packus_epi32(_mm256_castsi256_si128((__m256i)values),
                                            _mm256_extracti128_si256((__m256i)values, 1));

    _mm_storeu_si128(memory, halves);
}

VECTOR_FUNCTION lanes lanes_of(packet_set set)
{
    return ((uint32_t)set & (words){1, 2, 4, 8, 16, 32, 64, 128}) != 0;
}

VECTOR_FUNCTION words gather(lanes wanted, const void *base, words places, words otherwise)
{
    return (words)_mm256_mask_i32gather_epi32((__m256i)otherwise, base, (__m256i)places, (__m256i)wanted,
                                              sizeof(uint32_t));
}

#include "fast_path/check_vectors.h"
#include "fast_path/match_vectors.h"
#include "fast_path/walk_vectors.h"

const struct version avx2_version = {check_vectors, match_vectors, walk_vectors};

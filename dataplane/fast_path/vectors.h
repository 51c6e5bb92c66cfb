/*
 * What the vector versions of the stages share. A vector holds the same 32 bits for each of LANES packets.
 *
 * avx2.c and avx512.c include the stages after defining the types and the few operations that differ between
 * them.
 */
#pragma once

#include "fast_path/versions.h"

enum { LOW_BYTE = 0xff, LOW_HALF = 0xffff };

VECTOR_FUNCTION lanes equal(words a, uint32_t b)
{
    return lanes_equal(a, b + (words){0});
}

VECTOR_FUNCTION lanes has_bits(words a, uint32_t mask, uint32_t value)
{
    return equal(a & mask, value);
}

/* Returns four successive words from behind each pointer. The compiler drops those that are not used. */
struct quad {
    words at[4];
};

VECTOR_FUNCTION struct quad words_at(uint8_t *const *starts, unsigned offset)
{
    const words a = load_rows(starts, offset), b = load_rows(starts + 1, offset),
                c = load_rows(starts + 2, offset), d = load_rows(starts + 3, offset);
    const words ab = INTERLEAVE(lo, 32, a, b), cd = INTERLEAVE(lo, 32, c, d);
    const words ab_high = INTERLEAVE(hi, 32, a, b), cd_high = INTERLEAVE(hi, 32, c, d);

    return (struct quad){{INTERLEAVE(lo, 64, ab, cd), INTERLEAVE(hi, 64, ab, cd),
                          INTERLEAVE(lo, 64, ab_high, cd_high), INTERLEAVE(hi, 64, ab_high, cd_high)}};
}

/* Returns the big-endian number in the low half of each word. */
VECTOR_FUNCTION words number_in(words halves)
{
    return (halves & LOW_BYTE) << 8 | (halves >> 8 & LOW_BYTE);
}

#include "packet/checksum.h"

typedef uint32_t pair __attribute__((aligned(1)));

/*
 * The compiler vectorises this loop, and the loader picks the best version that the CPU can run. No packet is
 * long enough for the sum of its high words, or of its low words, to overflow.
 */
__attribute__((target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default"))) static uint64_t
sum_blocks(const pair *pairs, size_t count)
{
    uint32_t wrapped = 0, high = 0;

#pragma GCC unroll 2
    for (size_t i = 0; i < count * (CHECKSUM_BLOCK / sizeof(pair)); i++) {
        wrapped += pairs[i];
        high += pairs[i] >> 16;
    }
    /* Taking the high words' share out of the wrapped sum leaves the sum of the low words. */
    return (uint64_t)(wrapped - (high << 16)) + high;
}

uint64_t checksum_sum_blocks(const void *data, size_t count)
{
    return sum_blocks(data, count);
}

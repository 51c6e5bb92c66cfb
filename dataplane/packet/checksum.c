#include "packet/checksum.h"

typedef uint32_t pair __attribute__((aligned(1)));

/*
 * The compiler makes vectors of this, and the loader picks the version that the CPU can run. No packet is
 * long enough for the sum of either half to overflow.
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
    /* What the high words put into the wrapping sum is known, which leaves that of the low words. */
    return (uint64_t)(wrapped - (high << 16)) + high;
}

uint64_t checksum_sum_blocks(const void *data, size_t count)
{
    return sum_blocks(data, count);
}

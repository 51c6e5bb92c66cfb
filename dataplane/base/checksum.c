#include "base/checksum.h"

typedef uint32_t lanes __attribute__((vector_size(CHECKSUM_BLOCK / 2), aligned(1)));

/* The loader picks the version that this CPU can run. No packet is long enough to overflow a lane. */
__attribute__((target_clones("avx2", "default"))) static uint64_t sum_blocks(const lanes *halves,
                                                                             size_t count)
{
    lanes wrapped = {0}, high = {0};
    uint64_t sum = 0;

    for (size_t i = 0; i < 2 * count; i += 2) {
        wrapped += halves[i] + halves[i + 1];
        high += (halves[i] >> 16) + (halves[i + 1] >> 16);
    }

    /* What the high words put into the wrapping sum is known, which leaves that of the low words. */
    lanes both = wrapped - (high << 16) + high;
    for (size_t lane = 0; lane < sizeof(lanes) / sizeof(uint32_t); lane++)
        sum += both[lane];
    return sum;
}

uint64_t checksum_sum_blocks(const void *data, size_t count)
{
    return sum_blocks(data, count);
}

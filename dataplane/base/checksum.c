#include "base/checksum.h"

#include <string.h>

/* The loop is vectorised, and the loader picks the version that this CPU can run. */
__attribute__((target_clones("avx2", "default"))) static uint64_t sum_words(const uint8_t *data, size_t count)
{
    uint64_t sum = 0;

    for (size_t i = 0; i < count; i++) {
        uint32_t word;

        memcpy(&word, data + 4 * i, sizeof(word));
        sum += word;
    }
    return sum;
}

uint16_t checksum_sum(const void *data, size_t length)
{
    const uint8_t *bytes = data;
    uint64_t sum = sum_words(bytes, length / 4);

    for (size_t i = length & ~(size_t)3; i < length; i++)
        sum += checksum_at(bytes[i], i);
    return checksum_fold(sum);
}

/*
 * The Internet checksum (RFC 1071). The functions sum 16-bit words as they lie in memory, so their results
 * need no byte swapping.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

static inline uint16_t checksum_fold(uint64_t sum)
{
    sum = (sum >> 32) + (uint32_t)sum;
    sum = (sum >> 16) + (uint16_t)sum;
    sum = (sum >> 16) + (uint16_t)sum;
    return (uint16_t)((sum >> 16) + sum);
}

/* Returns the value for a checksum field. The field must have been zero when the sum was taken. */
static inline uint16_t checksum_finish(uint64_t sum)
{
    return (uint16_t)~checksum_fold(sum);
}

/* Returns what a block's sum adds to the total when the block begins `offset` bytes into the data. */
static inline uint16_t checksum_at(uint16_t sum, size_t offset)
{
    return offset & 1 ? __builtin_bswap16(sum) : sum;
}

/* Returns the checksum field after one word has changed (RFC 1624). A wrong checksum stays wrong. */
static inline uint16_t checksum_replace(uint16_t field, uint16_t before, uint16_t after)
{
    return checksum_finish((uint64_t)(uint16_t)~field + (uint16_t)~before + after);
}

enum { CHECKSUM_BLOCK = 64 };

uint64_t checksum_sum_blocks(const void *data, size_t count);

/* This is inline because most sums cover only a header, which is shorter than a block. */
static inline uint16_t checksum_sum(const void *data, size_t length)
{
    const uint8_t *bytes = data;
    size_t done = length / CHECKSUM_BLOCK * CHECKSUM_BLOCK;
    uint64_t sum = done ? checksum_sum_blocks(data, length / CHECKSUM_BLOCK) : 0;

    for (uint32_t word; done + sizeof(word) <= length; done += sizeof(word)) {
        memcpy(&word, bytes + done, sizeof(word));
        sum += word;
    }
    for (; done < length; done++)
        sum += checksum_at(bytes[done], done);
    return checksum_fold(sum);
}

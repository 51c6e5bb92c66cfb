/*
 * A NIC usually leaves a payload outside the cache. So while the slow path cuts or merges one segment, it
 * prefetches the payload of a later one in the burst.
 */
#pragma once

#include <stdint.h>

struct upcoming {
    const uint8_t *ip;
    uint32_t length; /* This is 0 if there is no such segment. */
};

extern _Thread_local struct upcoming upcoming;

void prefetch_bytes(const uint8_t *bytes, uint32_t size);

/* Callers ask for a large segment in parts, because prefetching it all at once is much slower. */
void prefetch_upcoming(uint32_t offset, uint32_t size);

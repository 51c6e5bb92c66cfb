/* Durations and rate limits. Time is counted in cycles of the CPU's time stamp counter (TSC). */
#pragma once

#include <rte_cycles.h>

#include "base/workers.h"

static inline uint64_t milliseconds(uint64_t count)
{
    return count * (rte_get_tsc_hz() / 1000);
}

/* This token bucket stores only the time at which it will be full again. */
struct rate_limit {
    uint64_t full_at;
};

static inline bool rate_allows(struct rate_limit *limit, uint64_t now, uint32_t per_second, uint32_t burst)
{
    uint64_t cost = rte_get_tsc_hz() / per_second;
    uint64_t full_at = RTE_MAX(limit->full_at, now) + cost;

    if (full_at - now > burst * cost)
        return false;
    limit->full_at = full_at;
    return true;
}

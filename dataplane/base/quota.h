/* Keeps one VRF from using up a table or a queue that all of them need. appliance/core/quotas.py has the same
 * rules. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

#include "base/clock.h"
#include "base/limits.h"

/* This counts the VRFs that have a link. While there is only one, it may use everything. */
extern _Atomic unsigned vrfs_in_use;

/*
 * Returns whether a VRF that has `own` of the `used` entries may have another. Entries may stay for ever, so
 * the last quarter of the table is kept for the VRFs in equal parts.
 */
bool table_has_room(unsigned capacity, unsigned used, unsigned own);

/*
 * Works like table_has_room(), for entries that soon leave. A VRF may have three quarters of what the others
 * leave, so busy ones end up with equal parts, and some stays free.
 */
bool queue_has_room(unsigned capacity, unsigned used, unsigned own);

/* A worker's rate limit, which is divided among the VRFs anew in each period that one burst takes. */
struct shared_limit {
    struct rate_limit limit;
    uint64_t period_ends_at;
    uint16_t passed, by_vrf[VRF_MAX]; /* These count the packets of this period. */
};

bool shared_limit_allows(struct shared_limit *shared, unsigned vrf, uint32_t per_second, uint32_t burst);

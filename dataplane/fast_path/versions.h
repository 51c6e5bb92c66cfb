/*
 * Three steps come in a version for each size of vector. All versions give the same results, which the plain
 * one defines.
 */
#pragma once

#include "fast_path/check.h"
#include "fast_path/match.h"
#include "fast_path/walk.h"

struct version {
    header_check *check;
    adjacency_match *match;
    trie_walks *walk;
};

extern const struct version plain_version, avx2_version, avx512_version;

/* This is the fastest that the CPU can run. */
extern const struct version *widest_version;

/* Call this before the workers start. */
void version_choose(void);

/* A few packets are through the plain version sooner, which keeps the latency low when the load is. */
static inline const struct version *version_for(const struct pipeline *pipeline)
{
    return pipeline->burst->count < 4 ? &plain_version : widest_version;
}

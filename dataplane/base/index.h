/*
 * A hash table keyed by an address and a number. Each entry contains its own key, so a hit reads only the
 * bucket and the entry.
 *
 * One thread writes. Others may read without a lock, provided that removed entries are freed through
 * rcu_retire().
 */
#pragma once

#include <stdatomic.h>

#include "base/address.h"

struct index_entry {
    _Atomic(struct index_entry *) next;
    union address address;
    uint64_t scope; /* This is the second part of the key, usually a link's number. */
};

struct index {
    _Atomic(struct index_entry *) *buckets;
    uint64_t multipliers[3]; /* These are random, so that senders cannot aim at one bucket. */
    uint32_t bits, count;
};

/* `capacity` only decides the number of buckets. The caller must enforce it. */
int index_init(struct index *index, uint32_t capacity);
void index_free(struct index *index);
/* Adds buckets if they are getting full and there is memory. No other thread may read such an index. */
void index_grow(struct index *index);

static inline _Atomic(struct index_entry *) *index_bucket(const struct index *index, uint64_t scope,
                                                          union address address)
{
    /* The bytes are swapped so that the last ones, in which neighbours differ, affect all high bits. */
    uint64_t hash = rte_bswap64(address.halves[0]) * index->multipliers[0] +
                    rte_bswap64(address.halves[1]) * index->multipliers[1] + scope * index->multipliers[2];

    return &index->buckets[hash >> (64 - index->bits)];
}

/* This acquire load pairs with the release stores in index.c, so a reader sees only complete entries. */
static inline struct index_entry *index_follow(_Atomic(struct index_entry *) *pointer)
{
    return atomic_load_explicit(pointer, memory_order_acquire);
}

static inline struct index_entry *index_find(const struct index *index, uint64_t scope, union address address)
{
    struct index_entry *entry = index_follow(index_bucket(index, scope, address));

    while (entry && !(address_equal(entry->address, address) && entry->scope == scope))
        entry = index_follow(&entry->next);
    return entry;
}

/* If several entries have the same key, index_find() returns the newest. */
void index_insert(struct index *index, struct index_entry *entry);
void index_replace(struct index *index, struct index_entry *old, struct index_entry *entry);
void index_remove(struct index *index, struct index_entry *entry);

/* Returns the entry after `entry`, or the first one if that is NULL. */
struct index_entry *index_next(const struct index *index, struct index_entry *entry);

/*
 * Only the writing thread may use this loop. Its body may remove and free `each`. The index_entry must be the
 * first member of `type`.
 */
#define INDEX_FOREACH(type, each, index) \
    for (struct type * (each) = (struct type *)index_next(index, NULL), *following; \
         (each) && (following = (struct type *)index_next(index, (struct index_entry *)(each)), true); \
         (each) = following)

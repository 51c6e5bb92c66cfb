/*
 * A hash index over entries that carry their own key, so that a hit touches the bucket and the entry
 * and nothing else. One thread writes. Others may read without a lock, provided that removed entries
 * are freed through rcu_retire().
 */
#pragma once

#include <stdatomic.h>

#include "base/address.h"

struct index_entry {
    _Atomic(struct index_entry *) next;
    union address address;
    uint32_t scope; /* tells equal addresses apart: usually the link's number */
};

struct index {
    _Atomic(struct index_entry *) *buckets;
    uint64_t multipliers[3]; /* random, so that senders cannot aim at one bucket */
    uint32_t bits, count;
};

/* `capacity` sizes the buckets; the caller enforces it. */
int index_init(struct index *index, uint32_t capacity);
void index_free(struct index *index);

static inline _Atomic(struct index_entry *) *index_bucket(const struct index *index, uint32_t scope,
                                                          union address address)
{
    /* Swapped, so that the bytes which differ between neighbours reach all the high bits. */
    uint64_t hash = rte_bswap64(address.halves[0]) * index->multipliers[0] +
                    rte_bswap64(address.halves[1]) * index->multipliers[1] + scope * index->multipliers[2];

    return &index->buckets[hash >> (64 - index->bits)];
}

/* Pairs with the release stores in index.c, which publish whole entries. */
static inline struct index_entry *index_follow(_Atomic(struct index_entry *) *pointer)
{
    return atomic_load_explicit(pointer, memory_order_acquire);
}

static inline struct index_entry *index_find(const struct index *index, uint32_t scope, union address address)
{
    struct index_entry *entry = index_follow(index_bucket(index, scope, address));

    while (entry && !(address_equal(entry->address, address) && entry->scope == scope))
        entry = index_follow(&entry->next);
    return entry;
}

/* The newest of several entries with one key is the one found. */
void index_insert(struct index *index, struct index_entry *entry);
void index_replace(struct index *index, struct index_entry *old, struct index_entry *entry);
void index_remove(struct index *index, struct index_entry *entry);

/* The first entry, or the one after `entry`. */
struct index_entry *index_next(const struct index *index, struct index_entry *entry);

/* For the writer, who may remove and free `each` in the body. The entry must be `type`'s first member. */
#define INDEX_FOREACH(type, each, index) \
    for (struct type * (each) = (struct type *)index_next(index, NULL), *following; \
         (each) && (following = (struct type *)index_next(index, (struct index_entry *)(each)), true); \
         (each) = following)

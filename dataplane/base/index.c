#include "base/index.h"

#include <stdlib.h>
#include <sys/random.h>

#include <rte_bitops.h>

#include "base/failure.h"

int index_init(struct index *index, uint32_t capacity)
{
    *index = (struct index){.bits = rte_log2_u32(capacity) + 1};
    if (getrandom(index->multipliers, sizeof(index->multipliers), 0) < 0)
        return FAIL("cannot get random numbers for a hash table: %m");
    for (size_t i = 0; i < RTE_DIM(index->multipliers); i++)
        index->multipliers[i] |= 1;
    index->buckets = calloc((size_t)1 << index->bits, sizeof(*index->buckets));
    return index->buckets ? 0 : FAIL("there is no memory for a table of %u entries", capacity);
}

void index_free(struct index *index)
{
    free(index->buckets);
    index->buckets = NULL;
}

static void publish(_Atomic(struct index_entry *) *pointer, struct index_entry *entry)
{
    atomic_store_explicit(pointer, entry, memory_order_release);
}

static _Atomic(struct index_entry *) *pointer_to(const struct index *index, const struct index_entry *entry)
{
    _Atomic(struct index_entry *) *pointer = index_bucket(index, entry->scope, entry->address);

    while (index_follow(pointer) != entry)
        pointer = &index_follow(pointer)->next;
    return pointer;
}

void index_insert(struct index *index, struct index_entry *entry)
{
    _Atomic(struct index_entry *) *bucket = index_bucket(index, entry->scope, entry->address);

    publish(&entry->next, index_follow(bucket));
    publish(bucket, entry);
    index->count++;
}

void index_grow(struct index *index)
{
    struct index larger;

    if (index->count < 1U << (index->bits - 1))
        return;
    larger = (struct index){.buckets = calloc((size_t)4 << index->bits, sizeof(*index->buckets)),
                            .bits = index->bits + 2};
    if (!larger.buckets)
        return;
    memcpy(larger.multipliers, index->multipliers, sizeof(larger.multipliers));
    INDEX_FOREACH (index_entry, entry, index)
        index_insert(&larger, entry);
    index_free(index);
    *index = larger;
}

void index_replace(struct index *index, struct index_entry *old, struct index_entry *entry)
{
    publish(&entry->next, index_follow(&old->next));
    publish(pointer_to(index, old), entry);
}

/* The removed entry keeps its `next` pointer, because a reader may still be about to follow it. */
void index_remove(struct index *index, struct index_entry *entry)
{
    publish(pointer_to(index, entry), index_follow(&entry->next));
    index->count--;
}

struct index_entry *index_next(const struct index *index, struct index_entry *entry)
{
    _Atomic(struct index_entry *) *end = index->buckets + ((size_t)1 << index->bits);
    _Atomic(struct index_entry *) *bucket = index->buckets;

    if (entry) {
        bucket = index_bucket(index, entry->scope, entry->address) + 1;
        entry = index_follow(&entry->next);
    }
    while (!entry && bucket < end)
        entry = index_follow(bucket++);
    return entry;
}

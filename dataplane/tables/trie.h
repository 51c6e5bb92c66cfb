/*
 * The multibit tries that find the longest prefix for an address. A root is indexed by the first 16 bits, and
 * each node below it by 8 more. The main thread writes, and workers read without a lock.
 *
 * DPDK's tables would take 250 MB for each VRF, and reuse their nodes while a reader may still be in them.
 * These tries share one pool of nodes, and free them through RCU.
 */
#pragma once

#include <stdatomic.h>

#include "base/address.h"

enum { TRIE_ROOT_SIZE = 1 << 16, TRIE_NODE_SIZE = 1 << 8, TRIE_VALUE_BITS = 20 };

/*
 * A negative entry leads to the node that begins that far before `trie_nodes_end`. Any other entry has a
 * value in its low bits, and its prefix's length above them.
 */
typedef _Atomic int32_t trie_entry;

struct trie {
    trie_entry *root;
    /* The value of the empty prefix stays out of the entries, where each change would rewrite them all. */
    _Atomic uint32_t fallback;
};

extern trie_entry *trie_nodes_end;

int tries_init(void);
/* A root takes 256 kB. Outside the hugepages, only the parts that routes have written take memory. */
int trie_init(struct trie *trie, bool uses_hugepages);

/*
 * `bytes` and `length` give a prefix. trie_set() adds it or changes its value, which must not be 0, and
 * returns false if the nodes have run out. trie_remove() must be told the next shorter prefix that covers it,
 * and that one's value, or 0 for both.
 */
bool trie_set(struct trie *trie, const uint8_t *bytes, unsigned length, uint32_t value);
void trie_remove(struct trie *trie, const uint8_t *bytes, unsigned length, unsigned cover_length,
                 uint32_t cover_value);

static inline int32_t trie_read(trie_entry *entry)
{
    return atomic_load_explicit(entry, memory_order_acquire);
}

/* Returns the value for the address at `bytes`, or 0. Callers must ignore the bits above TRIE_VALUE_BITS. */
static inline uint32_t trie_find(const struct trie *trie, const uint8_t *bytes)
{
    int32_t entry = trie_read(&trie->root[*(const any_uint16 *)bytes]);

    for (bytes += 2; entry < 0; bytes++)
        entry = trie_read(trie_nodes_end + entry + *bytes);
    return entry ? (uint32_t)entry : atomic_load_explicit(&trie->fallback, memory_order_acquire);
}

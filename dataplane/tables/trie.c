#include "tables/trie.h"

#include <stdlib.h>

#include <rte_malloc.h>

#include "base/failure.h"
#include "base/limits.h"
#include "tables/rcu.h"

enum { ROOT_BITS = 16, NODE_BITS = 8, DEPTH_MAX = 1 + (128 - ROOT_BITS) / NODE_BITS };

trie_entry *trie_nodes_end;

/* Nodes are named by the entries that lead to them. */
static int32_t freed[TRIE_NODE_MAX];
static unsigned freed_count, touched_count;

int tries_init(void)
{
    const size_t count = (size_t)TRIE_NODE_MAX * TRIE_NODE_SIZE;
    trie_entry *nodes = rte_malloc("trie nodes", count * sizeof(*nodes), 0);

    if (!nodes)
        return FAIL("cannot make the routing tables: reserve more hugepages");
    trie_nodes_end = nodes + count;
    return 0;
}

int trie_init(struct trie *trie, bool uses_hugepages)
{
    if (!trie->root)
        trie->root = uses_hugepages ? rte_calloc("trie root", TRIE_ROOT_SIZE, sizeof(*trie->root), 0)
                                    : calloc(TRIE_ROOT_SIZE, sizeof(*trie->root));
    return trie->root ? 0 : FAIL("there is no memory for a routing table");
}

static void publish(trie_entry *entry, int32_t content)
{
    atomic_store_explicit(entry, content, memory_order_release);
}

static int32_t leaf_of(unsigned length, uint32_t value)
{
    return (int32_t)(length << TRIE_VALUE_BITS | value);
}

static unsigned length_of(int32_t leaf)
{
    return leaf >> TRIE_VALUE_BITS;
}

static void release(void *node)
{
    freed[freed_count++] = (int32_t)((trie_entry *)node - trie_nodes_end);
}

/* Replaces a leaf by a node that gives the same answer for every address. */
static void expand(trie_entry *entry)
{
    const int32_t node = freed_count > 0 ? freed[--freed_count] : -TRIE_NODE_SIZE * (int32_t)++touched_count;

    for (int i = 0; i < TRIE_NODE_SIZE; i++)
        publish(trie_nodes_end + node + i, trie_read(entry));
    publish(entry, node);
}

/* Undoes expand() unless a prefix longer than `bits` still needs the node. Returns whether it did. */
static bool collapse(trie_entry *entry, unsigned bits)
{
    trie_entry *node = trie_nodes_end + trie_read(entry);

    for (int i = 0; i < TRIE_NODE_SIZE; i++)
        if (trie_read(node + i) < 0 || length_of(trie_read(node + i)) > bits)
            return false;
    publish(entry, trie_read(node));
    rcu_retire((void *)node, release);
    return true;
}

/* Writes the leaf wherever no prefix longer than `length` applies, at the entry and below it. */
static void paint(trie_entry *entry, unsigned length, int32_t leaf)
{
    const int32_t content = trie_read(entry);

    if (content < 0)
        for (int i = 0; i < TRIE_NODE_SIZE; i++)
            paint(trie_nodes_end + content + i, length, leaf);
    else if (length_of(content) <= length)
        publish(entry, leaf);
}

/* A root is indexed by two bytes as they lie in memory, so that a look-up need not swap them. */
static trie_entry *root_entry(const struct trie *trie, unsigned first_bits)
{
    return &trie->root[rte_cpu_to_be_16(first_bits)];
}

/*
 * Paints all entries of a prefix. `above` receives the entries that lead there, from the root down, and their
 * number is returned.
 */
static unsigned paint_prefix(struct trie *trie, const uint8_t *bytes, unsigned length, int32_t leaf,
                             trie_entry *above[DEPTH_MAX])
{
    const unsigned first_bits = bytes[0] << 8 | bytes[1];
    trie_entry *entry = root_entry(trie, first_bits);
    unsigned depth = 0, bits = ROOT_BITS;

    for (; bits < length; bits += NODE_BITS) {
        if (trie_read(entry) >= 0)
            expand(entry);
        above[depth++] = entry;
        entry = trie_nodes_end + trie_read(entry) + bytes[bits / 8];
    }
    for (unsigned i = 0; i < 1U << (bits - length); i++)
        paint(depth > 0 ? entry + i : root_entry(trie, first_bits + i), length, leaf);
    return depth;
}

static unsigned nodes_missing(const struct trie *trie, const uint8_t *bytes, unsigned length)
{
    int32_t entry = trie_read(root_entry(trie, bytes[0] << 8 | bytes[1]));
    unsigned missing = 0;

    for (unsigned bits = ROOT_BITS; bits < length; bits += NODE_BITS)
        if (entry < 0)
            entry = trie_read(trie_nodes_end + entry + bytes[bits / 8]);
        else
            missing++;
    return missing;
}

bool trie_set(struct trie *trie, const uint8_t *bytes, unsigned length, uint32_t value)
{
    trie_entry *above[DEPTH_MAX];

    if (nodes_missing(trie, bytes, length) > freed_count + TRIE_NODE_MAX - touched_count)
        return false;
    if (length == 0)
        trie->fallback = value;
    else
        paint_prefix(trie, bytes, length, leaf_of(length, value), above);
    return true;
}

void trie_remove(struct trie *trie, const uint8_t *bytes, unsigned length, unsigned cover_length,
                 uint32_t cover_value)
{
    trie_entry *above[DEPTH_MAX];

    if (length == 0) {
        trie->fallback = 0;
        return;
    }

    unsigned depth = paint_prefix(trie, bytes, length, leaf_of(cover_length, cover_value), above);
    while (depth > 0 && collapse(above[depth - 1], ROOT_BITS + NODE_BITS * (depth - 1)))
        depth--;
}

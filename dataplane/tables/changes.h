/*
 * A log of what has changed in the tables. Each worker reads it before a burst, and forgets the adjacencies
 * that depend on those things. So a change costs other traffic nothing.
 *
 * Note a change after making it, and before retiring what it replaced. Only the main thread does so, or a
 * worker for which the main thread is waiting.
 */
#pragma once

#include <stdatomic.h>

#include <rte_ether.h>

enum change_kind {
    CHANGED_ANYTHING,
    CHANGED_MAC,        /* The subject is the mac_class() of a neighbour or a peer. */
    CHANGED_ROUTER_HOP, /* The subject of these two is the number of a next hop that has been removed. */
    CHANGED_ON_LINK_HOP,
    CHANGED_USED_MARKS, /* The neighbours' `used` bits have been cleared. */
};

struct change {
    uint16_t kind, subject;
};

enum { MAC_CLASSES = 1 << 16 };

/* No two peers are in the same class, because a peer's MAC ends in its slot. */
static inline uint16_t mac_class(const struct rte_ether_addr *mac)
{
    return mac->addr_bytes[4] << 8 | mac->addr_bytes[5];
}

void changes_note(enum change_kind kind, uint16_t subject);

static inline void changes_note_mac(const struct rte_ether_addr *mac)
{
    changes_note(CHANGED_MAC, mac_class(mac));
}

extern _Atomic uint64_t change_count;

/* `seen` is the number of changes that the reader has read. */
static inline bool changes_are_waiting(uint64_t seen)
{
    return atomic_load_explicit(&change_count, memory_order_acquire) != seen;
}

/* Returns the next change. A reader that has fallen too far behind gets one CHANGED_ANYTHING for them all. */
struct change changes_read(uint64_t *seen);

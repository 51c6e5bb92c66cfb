/*
 * The neighbour table, which maps an IP address on a link to a MAC or a peer, and to an MTU. Linux resolves
 * the addresses, and applianced fills in the table.
 */
#pragma once

#include "tables/peers.h"

/* An entry fills one cache line. A change replaces the whole entry, so workers need no lock. */
struct __rte_cache_aligned neighbour {
    struct index_entry key; /* The scope is the number of the link, or of its bridge. */
    struct peer *peer;      /* This is NULL on Ethernet. */
    struct rte_ether_addr mac;
    uint16_t mtu;
    enum mss_mode mss;
    bool marked;
    uint16_t link;           /* On a bridge, this is the number of the member that leads to it. */
    _Atomic worker_set used; /* Each worker sets its own bit, and the main thread clears them. */
};

static_assert(sizeof(struct neighbour) == RTE_CACHE_LINE_SIZE, "an entry fills one cache line");

extern struct index neighbours;

static inline struct neighbour *neighbour_find(const struct link *link, union address address)
{
    return (struct neighbour *)index_find(&neighbours, link->number, address);
}

static inline struct link *neighbour_link(const struct neighbour *neighbour)
{
    return &links[neighbour->link];
}

/* Returns whether there are several VRFs, and this one may have no more neighbours. Any thread may ask. */
bool neighbours_are_at_quota(const struct vrf *vrf);

int neighbours_init(void);
int neighbour_set(const struct neighbour *wanted);
void neighbour_remove(struct neighbour *neighbour);
void neighbours_remove_link(const struct link *link);
/* Logs a change of every neighbour on the link or bridge. */
void neighbours_note_change(const struct link *link);

/* The sweep removes every neighbour that has not been set since the mark. */
void neighbours_mark(void);
void neighbours_sweep(void);

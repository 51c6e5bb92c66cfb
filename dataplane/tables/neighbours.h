/* Finished answers from applianced: where an address on a link is, and at what MTU. */
#pragma once

#include "tables/peers.h"

/* One cache line. A change replaces the whole entry. */
struct __rte_cache_aligned neighbour {
    struct index_entry key; /* the scope is the number of the link, or of its bridge */
    struct peer *peer;      /* NULL on Ethernet */
    struct rte_ether_addr mac;
    uint16_t mtu;
    enum mss_mode mss;
    _Atomic uint16_t used; /* a bit that each worker sets, and the main thread clears */
    bool marked;
    uint8_t link; /* the number of the one that leads to it */
};

extern struct index neighbours;

static inline struct neighbour *neighbour_find(const struct link *link, union address address)
{
    return (struct neighbour *)index_find(&neighbours, link->number, address);
}

static inline struct link *neighbour_link(const struct neighbour *neighbour)
{
    return &links[neighbour->link];
}

int neighbours_init(void);
int neighbour_set(const struct neighbour *wanted);
void neighbour_remove(struct neighbour *neighbour);
void neighbours_remove_link(const struct link *link);

/* The sweep removes what has not been set since the mark. */
void neighbours_mark(void);
void neighbours_sweep(void);

/* What routes lead to. Equal ones are shared, so that many routes cost a worker few cache lines. */
#pragma once

#include "base/index.h"
#include "tables/links.h"

enum route_type { ROUTE_UNREACHABLE, ROUTE_FORWARD, ROUTE_LOCAL, ROUTE_BLACKHOLE, ROUTE_PROHIBIT };

/* Never changed while a route uses it. */
struct __rte_cache_aligned next_hop {
    struct index_entry key; /* the address is the router's; unset for destinations on the link */
    struct link *link;
    enum route_type type;
    enum mss_mode mss;
    uint32_t mtu;
    uint32_t references;
};

/* The zeroed first entry, which is unreachable. */
enum { NO_NEXT_HOP = 0 };

extern struct next_hop next_hops[NEXT_HOP_MAX];

static inline bool next_hop_is_on_link(const struct next_hop *hop)
{
    return address_is_unset(hop->key.address);
}

/* Whom a packet for `destination` is handed to. */
static inline union address next_hop_address(const struct next_hop *hop, union address destination)
{
    return next_hop_is_on_link(hop) ? destination : hop->key.address;
}

int next_hops_init(void);

/* The number of an entry like `wanted`, or -1. */
int next_hop_acquire(const struct next_hop *wanted);
void next_hop_release(unsigned number);

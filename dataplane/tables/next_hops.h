/* What routes lead to. Equal ones are shared, so that many routes cost a worker few cache lines. */
#pragma once

#include "base/index.h"
#include "tables/links.h"

enum route_type {
    ROUTE_UNREACHABLE,
    ROUTE_FORWARD,
    ROUTE_LOCAL,
    ROUTE_BLACKHOLE,
    ROUTE_PROHIBIT,
    ROUTE_MULTIPATH
};

/* The next hops among which a multipath route shares its flows. */
struct members {
    uint16_t count;
    bool is_weighted; /* their weights differ */
    struct member {
        uint32_t number, weight;
    } members[];
};

/* Never changed while a route uses it. */
struct __rte_cache_aligned next_hop {
    /* The address is the router's, and unset for destinations on the link. A ROUTE_MULTIPATH has a digest of
     * its members there. */
    struct index_entry key;
    struct link *link;       /* NULL if its members have different ones */
    struct members *members; /* of a ROUTE_MULTIPATH */
    link_set links;          /* all that it may leave by */
    uint32_t references;
    uint32_t mtu;
    uint8_t type; /* an enum route_type */
    uint8_t mss;  /* an enum mss_mode */
};

static_assert(sizeof(struct next_hop) == RTE_CACHE_LINE_SIZE, "a look-up reads one cache line");

/* A next hop as a route names it. */
struct weighted_hop {
    struct next_hop hop;
    uint32_t weight;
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

/* An entry other than a ROUTE_MULTIPATH is its own only member. */
static inline unsigned next_hop_count(const struct next_hop *hop)
{
    return hop->members ? hop->members->count : 1;
}

static inline const struct next_hop *next_hop_member(const struct next_hop *hop, unsigned place)
{
    return hop->members ? &next_hops[hop->members->members[place].number] : hop;
}

/* Its first member that leaves by the link, or NULL. */
static inline const struct next_hop *next_hop_on(const struct next_hop *hop, const struct link *link)
{
    for (unsigned i = 0; i < next_hop_count(hop); i++)
        if (next_hop_member(hop, i)->link == link)
            return next_hop_member(hop, i);
    return NULL;
}

int next_hops_init(void);

/* The number of an entry like `wanted`, or -1. Several make a ROUTE_MULTIPATH, and differ only in their way.
 */
int next_hop_acquire(const struct weighted_hop *wanted, unsigned count);
void next_hop_release(unsigned number);

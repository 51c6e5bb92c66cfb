/*
 * The next hops that routes point to. Routes with equal next hops share one entry, so that even a large
 * routing table costs a worker few cache lines.
 */
#pragma once

#include "base/index.h"
#include "tables/links.h"

enum route_type {
    ROUTE_UNREACHABLE,
    ROUTE_FORWARD,
    ROUTE_LOCAL,
    ROUTE_BLACKHOLE,
    ROUTE_PROHIBIT,
    ROUTE_THROW, /* A tenant reaches these destinations through NAT, by the default VRF's routes. */
    ROUTE_MULTIPATH
};

enum { MULTIPATH_BUCKETS = 4096 };

/* A multipath route shares its flows among these next hops. */
struct members {
    uint8_t buckets[MULTIPATH_BUCKETS]; /* Each flow hashes to a bucket, which has the place of its member. */
    uint16_t count;
    bool is_weighted; /* The members' weights are not all equal. */
    struct member {
        uint32_t number, weight;
    } members[];
};

/* An entry never changes while a route uses it. */
struct __rte_cache_aligned next_hop {
    /*
     * The key's address is the router's, or unset if destinations are directly on the link. A ROUTE_MULTIPATH
     * has a hash of its members there.
     */
    struct index_entry key;
    struct link *link;       /* This is NULL if its members are on different links. */
    struct members *members; /* Only a ROUTE_MULTIPATH has members. */
    uint32_t references;
    uint32_t mtu;
    uint8_t type; /* This is an enum route_type. */
    uint8_t mss;  /* This is an enum mss_mode. */
};

static_assert(sizeof(struct next_hop) == RTE_CACHE_LINE_SIZE, "a look-up reads one cache line");

/* A route is set with a list of these. */
struct weighted_hop {
    struct next_hop hop;
    uint32_t weight;
};

/* The first entry stays zero, which makes it an unreachable route. */
enum { NO_NEXT_HOP = 0 };

extern struct next_hop next_hops[NEXT_HOP_MAX];

static inline bool next_hop_is_on_link(const struct next_hop *hop)
{
    return address_is_unset(hop->key.address);
}

/* A route look-up returns a next hop's number with these flags, which save reading the entry. */
enum { HOP_ON_LINK = NEXT_HOP_MAX, HOP_MULTIPATH = 2 * NEXT_HOP_MAX };

static_assert(NEXT_HOP_MAX == 1 << 15, "a number and HOP_ON_LINK fill 16 bits");

static inline uint32_t next_hop_value(const struct next_hop *hop)
{
    const bool is_on_link = hop->type == ROUTE_FORWARD && next_hop_is_on_link(hop);

    return (hop - next_hops) | (is_on_link ? HOP_ON_LINK : 0) | (hop->members ? HOP_MULTIPATH : 0);
}

static inline unsigned hop_number(uint32_t value)
{
    return value % NEXT_HOP_MAX;
}

extern _Atomic unsigned multipath_count;

static inline bool multipaths_exist(void)
{
    return atomic_load_explicit(&multipath_count, memory_order_relaxed) > 0;
}

/* Returns the address of the neighbour to which a packet for `destination` is sent. */
static inline union address next_hop_address(const struct next_hop *hop, union address destination)
{
    return next_hop_is_on_link(hop) ? destination : hop->key.address;
}

/* An entry that is not a ROUTE_MULTIPATH counts as its own only member. */
static inline unsigned next_hop_count(const struct next_hop *hop)
{
    return hop->members ? hop->members->count : 1;
}

static inline const struct next_hop *next_hop_member(const struct next_hop *hop, unsigned place)
{
    return hop->members ? &next_hops[hop->members->members[place].number] : hop;
}

/* Returns the first member that leaves by the link, or NULL. */
static inline const struct next_hop *next_hop_on(const struct next_hop *hop, const struct link *link)
{
    for (unsigned i = 0; i < next_hop_count(hop); i++)
        if (next_hop_member(hop, i)->link == link)
            return next_hop_member(hop, i);
    return NULL;
}

/*
 * This is rendezvous hashing: a bucket goes to the member with the highest score, in proportion to its
 * weight. So when a member comes or goes, only its own buckets move.
 */
double member_score(const struct members *members, unsigned place, unsigned bucket);

int next_hops_init(void);

/*
 * Finds or makes an entry like `wanted`, takes a reference, and returns its number or -1. Several hops make a
 * ROUTE_MULTIPATH, and may differ only in link, router and weight.
 */
int next_hop_acquire(const struct weighted_hop *wanted, unsigned count);
void next_hop_release(unsigned number);

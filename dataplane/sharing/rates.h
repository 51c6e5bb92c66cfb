/*
 * The rates of links and of `peers` rules, and the addresses to which each rule's rate applies. Each VRF has
 * its own. The main thread replaces them as a whole, and workers reach them through the link without a lock.
 */
#pragma once

#include "sharing/policer.h"
#include "tables/links.h"

enum { RULE_RATE_MAX = 16384 };

/* A packet comes in by a link and from a host, and goes out by a link and to a host. */
enum direction { DIRECTION_IN, DIRECTION_OUT };

/* This outlasts a change of its VRF's rates, and so keeps its backlog and its counts. */
struct rate {
    struct policer policers[2];
    uint64_t bits_per_second;
    unsigned users; /* So many of the main thread's tables have it. */
    char name[];
};

typedef unsigned __int128 address_number;

static inline address_number number_of_address(union address address)
{
    return (address_number)rte_be_to_cpu_64(address.halves[0]) << 64 | rte_be_to_cpu_64(address.halves[1]);
}

enum { NEVER_BY_DEFAULT = UINT8_MAX };

struct host_range {
    address_number first, last;
    struct rate *rate; /* This may be NULL. */
    /* If an address has a route of this length, that is a default route or a copy of one. */
    uint8_t default_length;
};

struct host_rates {
    struct host_range *ranges[2]; /* IPv4's come first. They are sorted, and do not overlap. */
    unsigned counts[2];
    struct rate *by_default; /* This is the rate of all that is reached by a default route, or NULL. */
};

struct link_rates {
    /* It counts what any rate drops or marks on the link, even if the link has no rate of its own. */
    struct rate *own;
    const struct host_rates *hosts; /* This is NULL if no rule in the VRF has a rate. */
};

/* This is false while no link has `rates`. */
extern atomic_bool rates_exist;

/* Returns the rate of the rule for this address, or NULL. */
struct rate *rate_of_host(const struct host_rates *hosts, const struct vrf *vrf, union address address);

/*
 * The tables of the stateless filters. These hold the firewall's rules for traffic that Linux cannot forward,
 * and so cannot check.
 */
#pragma once

#include "netfilter/link_names.h"

/* Each VRF has two scopes, and during a change each of those has a filter for the old config and for the new.
 */
enum { FILTER_MAX = 2 * 2 * VRF_MAX, FILTER_RULE_MAX = 1000, FILTER_RANGE_MAX = 1 << 18 };

enum filter_scope {
    FILTER_MULTICAST, /* It checks multicast, whether routed or bridged. */
    FILTER_BRIDGED,   /* It checks broadcast and link-local unicast across a bridge. */
};

typedef unsigned __int128 filter_key;

/* A range includes both of its ends. */
struct range {
    filter_key first, last;
};

/* The ranges are sorted, and none overlaps or touches the next. */
struct ranges {
    struct range *ranges;
    unsigned count;
};

struct filter_rule {
    struct ranges sources, destinations; /* IPv4 addresses are in their mapped form. */
    struct ranges services;   /* A service is the protocol times 65536, plus the destination port. */
    struct link_set from, to; /* These hold places in the filter's `names`. */
    uint16_t number;          /* This is the rule's number in the config. */
    bool denies;
};

/* The first rule that matches decides. A packet that matches none passes. */
struct filter {
    enum filter_scope scope;
    struct link_names names;
    _Atomic uint16_t places[LINK_MAX]; /* This maps a link's number to what link_names_find() returns. */
    unsigned rule_count;
    struct filter_rule *rules;
};

/* A packet must pass every filter of its scope. */
struct filters {
    _Atomic struct span spans[LINK_MAX];
    unsigned count;
    struct filter filters[];
};

/* Both sets apply. The second is empty, except that it holds the former filters during a change. */
extern _Atomic(struct filters *) filters, former_filters;

static inline bool filters_exist(void)
{
    return filters->count > 0 || former_filters->count > 0;
}

/*
 * The main thread calls the rest. filters_add() takes over `wanted`, and the former filters
 * apply as well until filters_take_former(). Free those once every worker has ended its round.
 */
void filters_add(struct filters *wanted);
struct filters *filters_take_former(void);
void filters_add_link(const struct link *link);

void filters_free(struct filters *unused);

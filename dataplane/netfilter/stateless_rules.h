/*
 * Firewall rules for the traffic that Linux cannot forward, and so cannot check. They keep no state for
 * flows. The main thread replaces them only inside workers_change().
 */
#pragma once

#include "tables/links.h"

/* Three scopes, each for the old and the new config while one replaces the other. */
enum { FILTER_MAX = 6, FILTER_RULE_MAX = 1000, FILTER_RANGE_MAX = 1 << 18 };

enum filter_scope {
    FILTER_MULTICAST, /* to a group, routed or across a bridge */
    FILTER_BRIDGED,   /* broadcast and link-local unicast across a bridge */
    FILTER_ALL,       /* all that comes by the filter's links, which then leave the fast path */
};

typedef unsigned __int128 filter_key;

/* Both ends are part of it. */
struct range {
    filter_key first, last;
};

/* In order, and none overlaps or touches the next. */
struct ranges {
    struct range *ranges;
    unsigned count;
};

struct filter_rule {
    struct ranges sources, destinations; /* IPv4 in its mapped form */
    struct ranges services;              /* the protocol times 65536, plus the destination port */
    uint32_t from, to;                   /* a bit for each of the filter's names */
    uint16_t number;                     /* in the config */
    bool denies;
};

/* The first rule that matches decides. A packet that matches none passes. */
struct filter {
    enum filter_scope scope;
    unsigned name_count, rule_count;
    char names[LINK_MAX][IFNAMSIZ];
    uint32_t bits[LINK_MAX]; /* by the link's number: its bit among the names, or 0 */
    struct filter_rule *rules;
};

/* A packet must pass each one of its scope. */
struct filters {
    unsigned count;
    struct filter filters[FILTER_MAX];
};

extern struct filters filters;

/* These two are for workers_change(). The first leaves the former filters in `wanted`. */
void filters_swap(void *wanted);
void filters_find_links(void);

void filters_free(struct filters *unused);

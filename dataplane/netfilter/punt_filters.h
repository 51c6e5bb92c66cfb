/*
 * Punt filters select the forwarded traffic that must go through Linux, because a NAT or firewall rule could
 * apply to it. A filter has two matches. It selects a packet whose source fits one of them and whose
 * destination fits the other.
 */
#pragma once

#include "tables/links.h"

enum { PUNT_FILTER_MAX = 32, MATCH_PREFIX_MAX = 64 };

struct prefix_list {
    unsigned count;
    struct prefix prefixes[MATCH_PREFIX_MAX];
};

struct punt_match {
    struct link_set links;
    struct prefix_list within; /* An empty list matches every address. */
    struct prefix_list except;
    /* Links are stored by name, so that a filter applies to a new link from its first packet on. */
    unsigned name_count;
    char names[LINK_MAX][IFNAMSIZ];
};

struct punt_filters {
    unsigned count;
    struct punt_match matches[PUNT_FILTER_MAX][2];
};

/* The main thread calls these two. Between two calls of the first, every worker must have ended a round. */
void punt_filters_set(const struct punt_filters *wanted);
void punt_filters_find_links(void);

bool punt_filters_match(const struct link *from, union address source, const struct link *to,
                        union address destination);

/* Which forwarded traffic Linux must judge: that between the two sides of any selector, either way. */
#pragma once

#include "tables/links.h"

enum { PUNT_FILTER_MAX = 32, MATCH_PREFIX_MAX = 64 };

struct prefix_list {
    unsigned count;
    struct prefix prefixes[MATCH_PREFIX_MAX];
};

struct punt_match {
    link_set links;
    struct prefix_list within; /* empty: any address */
    struct prefix_list except;
    /* By name, so that a link is judged from the moment that it is added. */
    unsigned name_count;
    char names[LINK_MAX][IFNAMSIZ];
};

struct punt_filters {
    unsigned count;
    struct punt_match matches[PUNT_FILTER_MAX][2];
};

/* These two are for workers_change(). */
void punt_filters_set(void *wanted);
void punt_filters_find_links(void);

bool punt_filters_match(const struct link *from, union address source, const struct link *to,
                        union address destination);

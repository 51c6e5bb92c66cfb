/* Which forwarded traffic Linux must judge: that between the two sides of any selector, either way. */
#pragma once

#include "tables/links.h"

enum { SELECTOR_MAX = 32, SIDE_PREFIX_MAX = 64 };

struct prefix_list {
    unsigned count;
    struct prefix prefixes[SIDE_PREFIX_MAX];
};

struct side {
    link_set links;
    struct prefix_list within; /* empty: any address */
    struct prefix_list except;
    /* By name, so that a link is judged from the moment that it is added. */
    unsigned name_count;
    char names[LINK_MAX][IFNAMSIZ];
};

struct selectors {
    unsigned count;
    struct side sides[SELECTOR_MAX][2];
};

/* These two are for workers_change(). */
void selectors_set(void *wanted);
void selectors_find_links(void);

bool selectors_match(const struct link *from, union address source, const struct link *to,
                     union address destination);

/*
 * Punt filters select the forwarded traffic that must go through Linux, because a NAT or firewall rule could
 * apply to it. A filter has two matches. It selects a packet whose source fits one of them and whose
 * destination fits the other.
 */
#pragma once

#include "netfilter/link_names.h"

/* applianced makes up to 32 filters for each VRF, and one for the links that a tenant may leave by. */
enum {
    PUNT_FILTER_MAX = 32,
    ALL_PUNT_FILTERS_MAX = 2 * VRF_MAX * (PUNT_FILTER_MAX + 1),
    MATCH_PREFIX_MAX = 64
};

struct prefix_list {
    unsigned count;
    struct prefix *prefixes;
};

struct punt_match {
    struct link_set links;     /* A bridge's members are in it too. */
    struct prefix_list within; /* An empty list matches every address. */
    struct prefix_list except;
    struct link_names names;
};

struct punt_filters {
    _Atomic struct span spans[LINK_MAX];
    unsigned count;
    struct punt_match matches[][2];
};

/* The main thread calls these three. Free what the first returns once every worker has ended its round. */
struct punt_filters *punt_filters_set(struct punt_filters *wanted);
void punt_filters_add_link(const struct link *link);
void punt_filters_free(struct punt_filters *unused);

bool punt_filters_match(const struct link *from, union address source, const struct link *to,
                        union address destination);

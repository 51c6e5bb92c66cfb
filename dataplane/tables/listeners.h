/*
 * The multicast forwarding table, which lists the links that receive each IP group of a VRF. The main thread
 * writes it, and workers read it.
 */
#pragma once

#include "base/index.h"
#include "tables/links.h"

enum { LISTENED_GROUP_MAX = 16384 };

/* A change replaces the whole entry, so workers need no lock. */
struct listeners {
    struct index_entry key; /* The key is the group and the VRF's number. */
    struct link_set links;
    /* The group is routed only among these links. It crosses a bridge whether or not the members are here. */
    struct link_set routed;
};

extern struct index listeners;

const struct listeners *listeners_find(const struct vrf *vrf, union address group);

/* An empty `set` removes the entry. */
int listeners_set(const struct vrf *vrf, union address group, const struct link_set *set,
                  const struct link_set *routed);
void listeners_remove_link(const struct link *link);
int listeners_init(void);

/* For each IP multicast group of a VRF, the links that get it. The main thread writes, workers look up. */
#pragma once

#include "base/index.h"
#include "tables/links.h"

enum { LISTENED_GROUP_MAX = 16384 };

/* A change replaces the whole entry. */
struct listeners {
    struct index_entry key; /* the group, and the VRF's number */
    link_set links;
    link_set routed; /* the links among which it is routed. Between a bridge's members it needs no leave */
};

extern struct index listeners;

const struct listeners *listeners_find(const struct vrf *vrf, union address group);

/* With no links, removes the entry. */
int listeners_set(const struct vrf *vrf, union address group, link_set set, link_set routed);
void listeners_remove_link(const struct link *link);
int listeners_init(void);

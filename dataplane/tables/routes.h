/* The VRFs and their routing tables. The main thread writes them, and workers read them without a lock. */
#pragma once

#include "tables/next_hops.h"
#include "tables/trie.h"

struct vrf {
    struct trie tries[2]; /* IPv4's comes first. Their values are those of next_hop_value(). */
    unsigned number;
    /* Only the main thread uses the rest. */
    unsigned link_count;
    struct index routes;
    unsigned route_counts[2];
    char name[IFNAMSIZ]; /* An unused entry has an empty name. */
};

/* The first entry is the default VRF. */
extern struct vrf vrfs[VRF_MAX];

/* This grows after each change of a route, in any VRF. */
extern _Atomic uint64_t routes_version;

#define VRF_FOREACH(vrf) \
    for (struct vrf * (vrf) = vrfs; (vrf) < vrfs + VRF_MAX; (vrf)++) \
        if ((vrf)->name[0])

int routes_init(void);
struct vrf *vrf_find(const char *name);

/*
 * Finds or makes the VRF for a new link, and returns NULL on failure. A VRF other than the default is
 * removed, with its routes, when its last link releases it.
 */
struct vrf *vrf_acquire(const char *name);
/* Call this only after the workers have stopped using the link. */
void vrf_release(struct vrf *vrf);

unsigned routes_count(void);
int route_set(struct vrf *vrf, struct prefix prefix, const struct weighted_hop *hops, unsigned count);
void route_remove(struct vrf *vrf, struct prefix prefix);
void routes_remove_link(const struct link *link);

/* The sweep removes every route that has not been set since the mark. */
void routes_mark(void);
void routes_sweep(void);

static inline const struct next_hop *route_lookup(const struct vrf *vrf, union address address)
{
    return &next_hops[hop_number(trie_find(&vrf->tries[!address_is_ipv4(address)], address_bytes(&address)))];
}

static inline const struct next_hop *route_lookup_beyond_throw(const struct vrf *vrf, union address address)
{
    const struct next_hop *hop = route_lookup(vrf, address);

    return hop->type == ROUTE_THROW ? route_lookup(vrfs, address) : hop;
}

/* This is the strict reverse path check: the route to the source must leave by the link or its bridge. */
static inline bool reverse_path_is_valid(const struct link *link, union address source)
{
    return next_hop_on(route_lookup(link->vrf, source), link_or_bridge(link));
}

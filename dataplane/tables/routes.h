/* The VRFs and their routing tables. The main thread writes them, and workers read them without a lock. */
#pragma once

#include <rte_fib.h>
#include <rte_fib6.h>
#include <rte_seqcount.h>

#include "tables/next_hops.h"

enum { VRF_MAX = LINK_MAX + 1 };

/* This lists the prefix lengths that one family's routes have, longest first. */
struct prefix_lengths {
    unsigned count, total;
    uint8_t lengths[129];
    unsigned uses[129]; /* This counts the routes of each length. */
};

/*
 * DPDK's tables take 250 MB, so only the default VRF has them. In the other VRFs, a look-up searches `routes`
 * once for each prefix length in use.
 */
struct vrf {
    struct rte_fib *ipv4;
    struct rte_fib6 *ipv6;
    /* DPDK reuses a table's inner nodes at once, so a look-up that overlapped a change must be repeated. */
    rte_seqcount_t changes;
    /* Default routes stay out of DPDK's tables, where each change would rewrite 16 million entries. */
    uint16_t ipv4_default, ipv6_default;
    struct index routes;
    struct prefix_lengths ipv4_lengths, ipv6_lengths;
    unsigned link_count;
    char name[IFNAMSIZ]; /* An unused entry has an empty name. */
};

/* The first entry is the default VRF. */
extern struct vrf vrfs[VRF_MAX];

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

/* Both fill `hops` with indexes into next_hops[]. IPv4 addresses are in host byte order. */
void routes_lookup_ipv4(struct vrf *vrf, uint32_t *addresses, uint64_t *hops, unsigned count);
void routes_lookup_ipv6(struct vrf *vrf, const struct rte_ipv6_addr *addresses, uint64_t *hops,
                        unsigned count);
const struct next_hop *route_lookup(struct vrf *vrf, union address address);

/* This is the strict reverse path check: the route to `source` must leave by the link or its bridge. */
static inline bool reverse_path_is_valid(const struct link *link, union address source)
{
    return route_lookup(link->vrf, source)->links & link_bit(link_or_bridge(link));
}

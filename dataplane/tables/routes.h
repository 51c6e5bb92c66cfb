/* The routes of a VRF. The main thread writes, workers look up. */
#pragma once

#include <rte_fib.h>
#include <rte_fib6.h>
#include <rte_seqcount.h>

#include "tables/next_hops.h"

enum { VRF_MAX = LINK_MAX + 1 };

/* The lengths that the routes of one family have, longest first. */
struct prefix_lengths {
    unsigned count, total;
    uint8_t lengths[129];
    unsigned uses[129]; /* by length */
};

/*
 * DPDK's tables take 250 MB, so only the default VRF has them. In the others a look-up tries `routes` once
 * for each prefix length in use.
 */
struct vrf {
    struct rte_fib *ipv4;
    struct rte_fib6 *ipv6;
    /* DPDK reuses a table's inner nodes at once, so a look-up that overlapped a change is repeated. */
    rte_seqcount_t changes;
    /* Default routes stay out of the tables, where each change would rewrite 16 million entries. */
    uint16_t ipv4_default, ipv6_default;
    struct index routes;
    struct prefix_lengths ipv4_lengths, ipv6_lengths;
    unsigned link_count;
    char name[IFNAMSIZ]; /* empty if the place is free */
};

/* The default comes first. */
extern struct vrf vrfs[VRF_MAX];

#define VRF_FOREACH(vrf) \
    for (struct vrf * (vrf) = vrfs; (vrf) < vrfs + VRF_MAX; (vrf)++) \
        if ((vrf)->name[0])

int routes_init(void);
struct vrf *vrf_find(const char *name);

/* Other than the default, a VRF lasts while it has links, and takes its routes with it. NULL on failure. */
struct vrf *vrf_acquire(const char *name);
/* After the workers have let go of the link. */
void vrf_release(struct vrf *vrf);

unsigned routes_count(void);
int route_set(struct vrf *vrf, struct prefix prefix, const struct weighted_hop *hops, unsigned count);
void route_remove(struct vrf *vrf, struct prefix prefix);
void routes_remove_link(const struct link *link);

/* The sweep removes what has not been set since the mark. */
void routes_mark(void);
void routes_sweep(void);

/* Fill `hops` with numbers in next_hops[]. IPv4 addresses are in host order. */
void routes_lookup_ipv4(struct vrf *vrf, uint32_t *addresses, uint64_t *hops, unsigned count);
void routes_lookup_ipv6(struct vrf *vrf, const struct rte_ipv6_addr *addresses, uint64_t *hops,
                        unsigned count);
const struct next_hop *route_lookup(struct vrf *vrf, union address address);

/* Whether the route to `source` leads back by the link, or by its bridge. */
static inline bool reverse_path_is_valid(const struct link *link, union address source)
{
    return route_lookup(link->vrf, source)->links & link_bit(link_or_bridge(link));
}

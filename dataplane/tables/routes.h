/* The routes of a VRF. The main thread writes, workers look up. */
#pragma once

#include <rte_fib.h>
#include <rte_fib6.h>
#include <rte_seqcount.h>

#include "tables/next_hops.h"

struct vrf {
    struct rte_fib *ipv4;
    struct rte_fib6 *ipv6;
    /* DPDK reuses a table's inner nodes at once, so a look-up that overlapped a change is repeated. */
    rte_seqcount_t changes;
    /* Default routes stay out of the tables, where each change would rewrite 16 million entries. */
    uint16_t ipv4_default, ipv6_default;
    struct index routes; /* for the main thread alone */
    unsigned ipv4_count, ipv6_count;
};

extern struct vrf default_vrf;

int vrf_init(struct vrf *vrf, const char *name);
int route_set(struct vrf *vrf, struct prefix prefix, const struct next_hop *hop);
void route_remove(struct vrf *vrf, struct prefix prefix);
void routes_remove_link(const struct link *link);

/* The sweep removes what has not been set since the mark. */
void routes_mark(struct vrf *vrf);
void routes_sweep(struct vrf *vrf);

/* Fill `hops` with numbers in next_hops[]. IPv4 addresses are in host order. */
void routes_lookup_ipv4(struct vrf *vrf, uint32_t *addresses, uint64_t *hops, unsigned count);
void routes_lookup_ipv6(struct vrf *vrf, const struct rte_ipv6_addr *addresses, uint64_t *hops,
                        unsigned count);
const struct next_hop *route_lookup(struct vrf *vrf, union address address);

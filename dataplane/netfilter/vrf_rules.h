/* What the dataplane must know about each VRF's NAT and firewall, besides the filters. */
#pragma once

#include "tables/routes.h"

/* During a change, there are the VRFs of two configs. */
enum { POOL_MAX = 65536, VRF_RULES_MAX = 2 * VRF_MAX };

struct pool {
    union address first, last;
};

struct vrf_rules {
    char name[IFNAMSIZ];
    int zone;        /* Conntrack has the VRF's flows in this zone. It is -1 while that is not known. */
    uint32_t digest; /* This changes whenever the VRF's rules do. */
    /* NAT gives a tenant's packets these addresses when they leave by a link of the default VRF. */
    unsigned pool_count;
    struct pool *pools;
};

struct all_vrf_rules {
    _Atomic(const struct vrf_rules *) by_number[VRF_MAX];
    unsigned count;
    struct vrf_rules rules[];
};

/* Any thread may call these two. The first returns NULL if the VRF has no rules. */
const struct vrf_rules *vrf_rules_of(const struct vrf *vrf);
bool vrf_has_pool_with(const struct vrf *vrf, union address address);

/* The main thread calls the rest. Free what vrf_rules_set() returns once every worker has ended its round. */
struct all_vrf_rules *vrf_rules_set(struct all_vrf_rules *wanted);
void vrf_rules_add_link(const struct link *link);
/* Marks the VRFs that have no rules, or other ones than at the last call. */
void vrf_rules_find_changed(bool has_changed[VRF_MAX]);
void vrf_rules_free(struct all_vrf_rules *unused);

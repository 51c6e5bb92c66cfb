/* What the dataplane must know about each VRF's NAT and firewall, besides the filters. */
#pragma once

#include "tables/routes.h"

/* During a change, there are the VRFs of two configs. */
enum { POOL_MAX = 65536, VRF_RULES_MAX = 2 * VRF_MAX };

struct vrf_rules {
    char name[IFNAMSIZ];
    int zone;        /* Conntrack has the VRF's flows in this zone. It is -1 while that is not known. */
    uint32_t digest; /* This changes whenever the VRF's rules do. */
    _Atomic uint16_t number; /* This is the number that the VRF last had. */
};

/* NAT gives a tenant's packets these addresses when they leave by a link of the default VRF. */
struct pool {
    union address first, last;
    const struct vrf_rules *owner;
};

struct all_vrf_rules {
    _Atomic(const struct vrf_rules *) by_number[VRF_MAX];
    struct pool *pools; /* They must not overlap. */
    unsigned pool_count, count;
    struct vrf_rules rules[];
};

/* Any thread may call these two. They return NULL if the VRF has no rules, or no tenant has the address. */
const struct vrf_rules *vrf_rules_of(const struct vrf *vrf);
const struct vrf *vrf_with_pool(union address address);

/* The main thread calls the rest. Free what vrf_rules_set() returns once every worker has ended its round. */
struct all_vrf_rules *vrf_rules_set(struct all_vrf_rules *wanted);
void vrf_rules_add_link(const struct link *link);
/* Marks the VRFs that have no rules, or other ones than at the last call. */
void vrf_rules_find_changed(bool has_changed[VRF_MAX]);
void vrf_rules_free(struct all_vrf_rules *unused);

#include "netfilter/vrf_rules.h"

#include <stdlib.h>

static struct all_vrf_rules none;
static _Atomic(struct all_vrf_rules *) in_use = &none;

const struct vrf_rules *vrf_rules_of(const struct vrf *vrf)
{
    return in_use->by_number[vrf->number];
}

bool vrf_has_pool_with(const struct vrf *vrf, union address address)
{
    const struct vrf_rules *rules = vrf_rules_of(vrf);

    for (unsigned i = 0; rules && i < rules->pool_count; i++)
        if (memcmp(&rules->pools[i].first, &address, sizeof(address)) <= 0 &&
            memcmp(&address, &rules->pools[i].last, sizeof(address)) <= 0)
            return true;
    return false;
}

static void find_vrf(struct all_vrf_rules *all, const struct vrf *vrf)
{
    unsigned place = 0;

    while (place < all->count && strcmp(all->rules[place].name, vrf->name) != 0)
        place++;
    all->by_number[vrf->number] = place < all->count ? &all->rules[place] : NULL;
}

struct all_vrf_rules *vrf_rules_set(struct all_vrf_rules *wanted)
{
    VRF_FOREACH (vrf)
        find_vrf(wanted, vrf);
    return atomic_exchange(&in_use, wanted);
}

void vrf_rules_add_link(const struct link *link)
{
    find_vrf(in_use, link->vrf);
}

void vrf_rules_free(struct all_vrf_rules *unused)
{
    if (!unused || unused == &none)
        return;
    for (unsigned i = 0; i < unused->count; i++)
        free(unused->rules[i].pools);
    free(unused);
}

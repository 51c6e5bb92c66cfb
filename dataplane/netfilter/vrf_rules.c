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

static const struct vrf_rules *find_named(const struct vrf_rules *rules, unsigned count,
                                          const struct vrf *vrf)
{
    for (unsigned place = 0; place < count; place++)
        if (strcmp(rules[place].name, vrf->name) == 0)
            return &rules[place];
    return NULL;
}

static void find_vrf(struct all_vrf_rules *all, const struct vrf *vrf)
{
    all->by_number[vrf->number] = find_named(all->rules, all->count, vrf);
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

/* The digests are kept by name, because the first rules come before the VRFs do. */
void vrf_rules_find_changed(bool has_changed[VRF_MAX])
{
    static struct vrf_rules former[VRF_RULES_MAX];
    static unsigned former_count;

    VRF_FOREACH (vrf) {
        const struct vrf_rules *now = vrf_rules_of(vrf), *then = find_named(former, former_count, vrf);

        has_changed[vrf->number] = !now || !then || now->digest != then->digest;
    }
    former_count = in_use->count;
    memcpy(former, in_use->rules, former_count * sizeof(*former));
}

void vrf_rules_free(struct all_vrf_rules *unused)
{
    if (!unused || unused == &none)
        return;
    for (unsigned i = 0; i < unused->count; i++)
        free(unused->rules[i].pools);
    free(unused);
}

#include "netfilter/vrf_rules.h"

#include <stdlib.h>

static struct all_vrf_rules none;
static _Atomic(struct all_vrf_rules *) in_use = &none;

const struct vrf_rules *vrf_rules_of(const struct vrf *vrf)
{
    return in_use->by_number[vrf->number];
}

static int compare_with_pool(const void *address, const void *pool)
{
    if (memcmp(address, &((const struct pool *)pool)->first, sizeof(union address)) < 0)
        return -1;
    return memcmp(address, &((const struct pool *)pool)->last, sizeof(union address)) > 0;
}

const struct vrf *vrf_with_pool(union address address)
{
    const struct all_vrf_rules *all = in_use;
    const struct pool *pool =
        all->pool_count ? bsearch(&address, all->pools, all->pool_count, sizeof(*pool), compare_with_pool)
                        : NULL;
    const unsigned number = pool ? pool->owner->number : 0;

    return pool && all->by_number[number] == pool->owner ? &vrfs[number] : NULL;
}

static int compare_pools(const void *one, const void *other)
{
    return compare_with_pool(&((const struct pool *)one)->first, other);
}

static struct vrf_rules *find_named(struct vrf_rules *rules, unsigned count, const struct vrf *vrf)
{
    for (unsigned place = 0; place < count; place++)
        if (strcmp(rules[place].name, vrf->name) == 0)
            return &rules[place];
    return NULL;
}

static void find_vrf(struct all_vrf_rules *all, const struct vrf *vrf)
{
    struct vrf_rules *rules = find_named(all->rules, all->count, vrf);

    if (rules)
        rules->number = vrf->number;
    all->by_number[vrf->number] = rules;
}

struct all_vrf_rules *vrf_rules_set(struct all_vrf_rules *wanted)
{
    if (wanted->pool_count > 0)
        qsort(wanted->pools, wanted->pool_count, sizeof(*wanted->pools), compare_pools);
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
    free(unused->pools);
    free(unused);
}

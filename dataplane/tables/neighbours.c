#include "tables/neighbours.h"

#include <rte_malloc.h>

#include "base/failure.h"
#include "base/quota.h"
#include "tables/changes.h"
#include "tables/rcu.h"
#include "tables/routes.h"

struct index neighbours;

static _Atomic unsigned total, by_vrf[VRF_MAX];

static void account(const struct neighbour *neighbour, int change)
{
    total += change;
    by_vrf[neighbour_link(neighbour)->vrf->number] += change;
}

bool neighbours_are_at_quota(const struct vrf *vrf)
{
    return vrfs_in_use > 1 && !table_has_room(NEIGHBOUR_MAX, total, by_vrf[vrf->number]);
}

int neighbours_init(void)
{
    return index_init(&neighbours, NEIGHBOUR_MAX);
}

static void retire(struct neighbour *neighbour)
{
    if (neighbour->peer)
        neighbour->peer->neighbour_count--;
    changes_note_mac(&neighbour->mac);
    rcu_retire(neighbour, rte_free);
}

static bool are_alike(const struct neighbour *a, const struct neighbour *b)
{
    return a->peer == b->peer && rte_is_same_ether_addr(&a->mac, &b->mac) && a->mtu == b->mtu &&
           a->mss == b->mss && a->link == b->link;
}

int neighbour_set(const struct neighbour *wanted)
{
    struct neighbour *old = neighbour_find(&links[wanted->key.scope], wanted->key.address);

    if (old && are_alike(old, wanted)) {
        old->marked = false;
        return 0;
    }
    if (!old && neighbours.count == NEIGHBOUR_MAX)
        return FAIL("there are %d neighbours already", NEIGHBOUR_MAX);
    struct neighbour *neighbour = rte_malloc("neighbour", sizeof(*neighbour), 0);
    if (!neighbour)
        return FAIL("no hugepage memory is left");

    *neighbour = *wanted;
    if (neighbour->peer)
        neighbour->peer->neighbour_count++;
    if (!old) {
        index_insert(&neighbours, &neighbour->key);
        account(neighbour, 1);
        return 0;
    }
    neighbour->used = old->used;
    index_replace(&neighbours, &old->key, &neighbour->key);
    retire(old);
    return 0;
}

void neighbour_remove(struct neighbour *neighbour)
{
    index_remove(&neighbours, &neighbour->key);
    account(neighbour, -1);
    retire(neighbour);
}

void neighbours_remove_link(const struct link *link)
{
    INDEX_FOREACH (neighbour, neighbour, &neighbours)
        if (neighbour_link(neighbour) == link)
            neighbour_remove(neighbour);
}

void neighbours_note_change(const struct link *link)
{
    INDEX_FOREACH (neighbour, neighbour, &neighbours)
        if (neighbour_link(neighbour) == link || neighbour->key.scope == link->number)
            changes_note_mac(&neighbour->mac);
}

void neighbours_mark(void)
{
    INDEX_FOREACH (neighbour, neighbour, &neighbours)
        neighbour->marked = true;
}

void neighbours_sweep(void)
{
    INDEX_FOREACH (neighbour, neighbour, &neighbours)
        if (neighbour->marked)
            neighbour_remove(neighbour);
}

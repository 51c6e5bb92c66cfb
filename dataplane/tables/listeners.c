#include "tables/listeners.h"

#include <stdlib.h>

#include "base/failure.h"
#include "tables/rcu.h"
#include "tables/routes.h"

struct index listeners;

int listeners_init(void)
{
    return index_init(&listeners, LISTENED_GROUP_MAX);
}

const struct listeners *listeners_find(const struct vrf *vrf, union address group)
{
    return (const struct listeners *)index_find(&listeners, vrf - vrfs, group);
}

int listeners_set(const struct vrf *vrf, union address group, const struct link_set *set,
                  const struct link_set *routed)
{
    struct index_entry *old = index_find(&listeners, vrf - vrfs, group);

    if (!link_set_is_empty(set)) {
        struct listeners *entry = old || listeners.count < LISTENED_GROUP_MAX ? malloc(sizeof(*entry)) : NULL;

        if (!entry)
            return FAIL("there is no room for more than %u groups", listeners.count);
        *entry = (struct listeners){{.address = group, .scope = vrf - vrfs}, *set, *routed};
        if (old)
            index_replace(&listeners, old, &entry->key);
        else
            index_insert(&listeners, &entry->key);
    } else if (old) {
        index_remove(&listeners, old);
    }
    if (old)
        rcu_retire(old, free);
    return 0;
}

void listeners_remove_link(const struct link *link)
{
    INDEX_FOREACH (listeners, entry, &listeners) {
        struct listeners rest = *entry;

        if (!link_set_has(&rest.links, link->number) && !link_set_has(&rest.routed, link->number))
            continue;
        link_set_put(&rest.links, link->number, false);
        link_set_put(&rest.routed, link->number, false);
        listeners_set(link->vrf, rest.key.address, &rest.links, &rest.routed);
    }
}

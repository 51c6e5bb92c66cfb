#include "tables/routes.h"

#include <stdlib.h>

#include "base/failure.h"
#include "base/quota.h"

enum { FIRST_ROUTES = 16 };

struct route {
    struct index_entry key; /* The scope is the prefix's length. */
    uint16_t hop;
    bool marked;
};

struct vrf vrfs[VRF_MAX];
_Atomic uint64_t routes_version;

static int set_up(struct vrf *vrf, const char *name)
{
    if (trie_init(&vrf->tries[0], vrf == vrfs) != 0 || trie_init(&vrf->tries[1], vrf == vrfs) != 0 ||
        index_init(&vrf->routes, FIRST_ROUTES) != 0)
        return -1;
    vrf->number = vrf - vrfs;
    snprintf(vrf->name, sizeof(vrf->name), "%s", name);
    return 0;
}

int routes_init(void)
{
    if (tries_init() != 0)
        return -1;
    return set_up(vrfs, "default");
}

struct vrf *vrf_find(const char *name)
{
    VRF_FOREACH (vrf)
        if (strcmp(vrf->name, name) == 0)
            return vrf;
    return NULL;
}

struct vrf *vrf_acquire(const char *name)
{
    struct vrf *vrf = vrf_find(name);

    for (struct vrf *place = vrfs; !vrf; place++) {
        if (place == vrfs + VRF_MAX) {
            failure_set("there are %d VRFs already", VRF_MAX - 1);
            return NULL;
        }
        if (place->name[0])
            continue;
        if (set_up(place, name) != 0)
            return NULL;
        vrf = place;
    }
    vrfs_in_use += vrf->link_count++ == 0;
    return vrf;
}

static unsigned family_of(union address address)
{
    return !address_is_ipv4(address);
}

static struct route *find_route(struct vrf *vrf, struct prefix prefix)
{
    return (struct route *)index_find(&vrf->routes, prefix.length, prefix.address);
}

/* Returns the longest route that contains this one, apart from the default route, or NULL. */
static const struct route *covering_route(struct vrf *vrf, const struct route *route)
{
    const struct route *cover = NULL;

    for (unsigned length = route->key.scope; !cover && length > 1; length--)
        cover = find_route(vrf, prefix_around(route->key.address, length - 1));
    return cover;
}

static void remove_route(struct vrf *vrf, struct route *route)
{
    const union address *address = &route->key.address;

    if (route->hop != NO_NEXT_HOP) {
        const struct route *cover = covering_route(vrf, route);

        trie_remove(&vrf->tries[family_of(*address)], address_bytes(address), route->key.scope,
                    cover ? cover->key.scope : 0, cover ? next_hop_value(&next_hops[cover->hop]) : 0);
        routes_version++;
        next_hop_release(route->hop);
    }
    index_remove(&vrf->routes, &route->key);
    vrf->route_counts[family_of(*address)]--;
    free(route);
}

static struct route *add_route(struct vrf *vrf, struct prefix prefix)
{
    unsigned *count = &vrf->route_counts[family_of(prefix.address)];
    struct route *route = *count < ROUTE_MAX ? calloc(1, sizeof(*route)) : NULL;

    if (route) {
        route->key.address = prefix.address;
        route->key.scope = prefix.length;
        index_grow(&vrf->routes);
        index_insert(&vrf->routes, &route->key);
        ++*count;
    }
    return route;
}

static int point_route(struct vrf *vrf, struct route *route, const struct weighted_hop *hops, unsigned count)
{
    const union address *address = &route->key.address;
    int number = next_hop_acquire(hops, count), former = route->hop;

    if (number < 0)
        return -1;
    if (number != former && !trie_set(&vrf->tries[family_of(*address)], address_bytes(address),
                                      route->key.scope, next_hop_value(&next_hops[number]))) {
        next_hop_release(number);
        return FAIL("the routing table has no room for it: too many long prefixes lie far apart");
    }
    routes_version += number != former;
    if (former != NO_NEXT_HOP)
        next_hop_release(former);
    route->hop = number;
    route->marked = false;
    return 0;
}

int route_set(struct vrf *vrf, struct prefix prefix, const struct weighted_hop *hops, unsigned count)
{
    for (unsigned i = 0; i < count; i++)
        if (hops[i].hop.link && hops[i].hop.link->vrf != vrf)
            return FAIL("%s is in another VRF", hops[i].hop.link->name);

    struct route *route = find_route(vrf, prefix) ?: add_route(vrf, prefix);

    if (!route)
        return FAIL("there are %d routes of this family already", ROUTE_MAX);
    if (point_route(vrf, route, hops, count) == 0)
        return 0;
    if (route->hop == NO_NEXT_HOP)
        remove_route(vrf, route);
    return -1;
}

void route_remove(struct vrf *vrf, struct prefix prefix)
{
    struct route *route = find_route(vrf, prefix);

    if (route)
        remove_route(vrf, route);
}

void routes_remove_link(const struct link *link)
{
    INDEX_FOREACH (route, route, &link->vrf->routes)
        if (next_hop_on(&next_hops[route->hop], link))
            remove_route(link->vrf, route);
}

void vrf_release(struct vrf *vrf)
{
    vrfs_in_use -= --vrf->link_count == 0;
    if (vrf->link_count > 0 || vrf == vrfs)
        return;
    INDEX_FOREACH (route, route, &vrf->routes)
        remove_route(vrf, route);
    index_free(&vrf->routes);
    vrf->name[0] = '\0';
}

unsigned routes_count(void)
{
    unsigned count = 0;

    VRF_FOREACH (vrf)
        count += vrf->routes.count;
    return count;
}

void routes_mark(void)
{
    VRF_FOREACH (vrf)
        INDEX_FOREACH (route, route, &vrf->routes)
            route->marked = true;
}

void routes_sweep(void)
{
    VRF_FOREACH (vrf)
        INDEX_FOREACH (route, route, &vrf->routes)
            if (route->marked)
                remove_route(vrf, route);
}

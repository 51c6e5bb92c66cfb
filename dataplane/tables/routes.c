#include "tables/routes.h"

#include <stdlib.h>

#include <rte_errno.h>

#include "base/failure.h"
#include "base/workers.h"

/* A group of 256 entries serves each /24 that has longer routes, and each further byte of an IPv6 one. */
enum { IPV4_GROUPS = 16384, IPV6_GROUPS = 65536 };

struct route {
    struct index_entry key; /* the scope is the prefix's length */
    uint16_t hop;
    bool marked;
};

struct vrf default_vrf;

int vrf_init(struct vrf *vrf, const char *name)
{
    struct rte_fib_conf ipv4 = {.type = RTE_FIB_DIR24_8,
                                .default_nh = NO_NEXT_HOP,
                                .max_routes = ROUTE_MAX,
                                .dir24_8 = {.nh_sz = RTE_FIB_DIR24_8_2B, .num_tbl8 = IPV4_GROUPS}};
    struct rte_fib6_conf ipv6 = {.type = RTE_FIB6_TRIE,
                                 .default_nh = NO_NEXT_HOP,
                                 .max_routes = ROUTE_MAX,
                                 .trie = {.nh_sz = RTE_FIB6_TRIE_4B, .num_tbl8 = IPV6_GROUPS}};
    char table[16];

    rte_seqcount_init(&vrf->changes);
    snprintf(table, sizeof(table), "%s4", name);
    vrf->ipv4 = rte_fib_create(table, SOCKET_ID_ANY, &ipv4);
    snprintf(table, sizeof(table), "%s6", name);
    vrf->ipv6 = rte_fib6_create(table, SOCKET_ID_ANY, &ipv6);
    if (!vrf->ipv4 || !vrf->ipv6)
        return FAIL("cannot make the routing tables (%s): reserve more hugepages", rte_strerror(rte_errno));
    return index_init(&vrf->routes, 2 * ROUTE_MAX);
}

/* NO_NEXT_HOP deletes. Returns a negative errno. */
static int write_table(struct vrf *vrf, union address address, uint8_t length, uint16_t hop)
{
    bool is_ipv4 = address_is_ipv4(address);
    uint32_t ipv4 = rte_be_to_cpu_32(address.words[3]);
    const struct rte_ipv6_addr *ipv6 = (const struct rte_ipv6_addr *)address.bytes;
    int error = 0;

    rte_seqcount_write_begin(&vrf->changes);
    if (length == 0)
        *(is_ipv4 ? &vrf->ipv4_default : &vrf->ipv6_default) = hop;
    else if (hop == NO_NEXT_HOP)
        error = is_ipv4 ? rte_fib_delete(vrf->ipv4, ipv4, length) : rte_fib6_delete(vrf->ipv6, ipv6, length);
    else
        error =
            is_ipv4 ? rte_fib_add(vrf->ipv4, ipv4, length, hop) : rte_fib6_add(vrf->ipv6, ipv6, length, hop);
    tables_generation++;
    rte_seqcount_write_end(&vrf->changes);
    return error;
}

static unsigned *family_count(struct vrf *vrf, union address address)
{
    return address_is_ipv4(address) ? &vrf->ipv4_count : &vrf->ipv6_count;
}

static struct route *find_route(struct vrf *vrf, struct prefix prefix)
{
    return (struct route *)index_find(&vrf->routes, prefix.length, prefix.address);
}

static void remove_route(struct vrf *vrf, struct route *route)
{
    if (route->hop != NO_NEXT_HOP) {
        write_table(vrf, route->key.address, route->key.scope, NO_NEXT_HOP);
        next_hop_release(route->hop);
    }
    index_remove(&vrf->routes, &route->key);
    --*family_count(vrf, route->key.address);
    free(route);
}

static struct route *add_route(struct vrf *vrf, struct prefix prefix)
{
    struct route *route = *family_count(vrf, prefix.address) < ROUTE_MAX ? calloc(1, sizeof(*route)) : NULL;

    if (route) {
        route->key.address = prefix.address;
        route->key.scope = prefix.length;
        index_insert(&vrf->routes, &route->key);
        ++*family_count(vrf, prefix.address);
    }
    return route;
}

static int point_route(struct vrf *vrf, struct route *route, const struct next_hop *hop)
{
    int number = next_hop_acquire(hop);

    if (number < 0)
        return -1;
    int error = number == route->hop ? 0 : write_table(vrf, route->key.address, route->key.scope, number);
    if (error) {
        next_hop_release(number);
        return FAIL("the routing table has no room for it: %s", rte_strerror(-error));
    }
    if (route->hop != NO_NEXT_HOP)
        next_hop_release(route->hop);
    route->hop = number;
    route->marked = false;
    return 0;
}

int route_set(struct vrf *vrf, struct prefix prefix, const struct next_hop *hop)
{
    struct route *route = find_route(vrf, prefix) ?: add_route(vrf, prefix);

    if (!route)
        return FAIL("there are %d routes of this family already", ROUTE_MAX);
    if (point_route(vrf, route, hop) == 0)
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
        if (next_hops[route->hop].link == link)
            remove_route(link->vrf, route);
}

void routes_mark(struct vrf *vrf)
{
    INDEX_FOREACH (route, route, &vrf->routes)
        route->marked = true;
}

void routes_sweep(struct vrf *vrf)
{
    INDEX_FOREACH (route, route, &vrf->routes)
        if (route->marked)
            remove_route(vrf, route);
}

static void fall_back(uint64_t *hops, unsigned count, uint16_t default_hop)
{
    if (default_hop != NO_NEXT_HOP)
        for (unsigned i = 0; i < count; i++)
            hops[i] = hops[i] == NO_NEXT_HOP ? default_hop : hops[i];
}

void routes_lookup_ipv4(struct vrf *vrf, uint32_t *addresses, uint64_t *hops, unsigned count)
{
    uint32_t began;

    do {
        began = rte_seqcount_read_begin(&vrf->changes);
        rte_fib_lookup_bulk(vrf->ipv4, addresses, hops, (int)count);
        fall_back(hops, count, vrf->ipv4_default);
    } while (rte_seqcount_read_retry(&vrf->changes, began));
}

void routes_lookup_ipv6(struct vrf *vrf, const struct rte_ipv6_addr *addresses, uint64_t *hops,
                        unsigned count)
{
    uint32_t began;

    do {
        began = rte_seqcount_read_begin(&vrf->changes);
        rte_fib6_lookup_bulk(vrf->ipv6, addresses, hops, (int)count);
        fall_back(hops, count, vrf->ipv6_default);
    } while (rte_seqcount_read_retry(&vrf->changes, began));
}

const struct next_hop *route_lookup(struct vrf *vrf, union address address)
{
    uint32_t ipv4 = rte_be_to_cpu_32(address.words[3]);
    uint64_t hop;

    if (address_is_ipv4(address))
        routes_lookup_ipv4(vrf, &ipv4, &hop, 1);
    else
        routes_lookup_ipv6(vrf, (const struct rte_ipv6_addr *)address.bytes, &hop, 1);
    return &next_hops[hop];
}

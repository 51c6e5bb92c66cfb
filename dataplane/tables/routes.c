#include "tables/routes.h"

#include <stdlib.h>

#include <rte_errno.h>

#include "base/failure.h"
#include "base/workers.h"
#include "tables/rcu.h"

/*
 * DPDK needs a group of 256 entries for each /24 that contains longer routes, and in IPv6 for each further
 * byte of a prefix.
 */
enum { IPV4_GROUPS = 16384, IPV6_GROUPS = 65536 };

struct route {
    struct index_entry key; /* The scope is the prefix's length. */
    _Atomic uint16_t hop;
    bool marked;
};

struct vrf vrfs[VRF_MAX];

static int set_up(struct vrf *vrf, const char *name)
{
    rte_seqcount_init(&vrf->changes);
    if (index_init(&vrf->routes, 2 * ROUTE_MAX) != 0)
        return -1;
    snprintf(vrf->name, sizeof(vrf->name), "%s", name);
    return 0;
}

int routes_init(void)
{
    struct rte_fib_conf ipv4 = {.type = RTE_FIB_DIR24_8,
                                .default_nh = NO_NEXT_HOP,
                                .max_routes = ROUTE_MAX,
                                .dir24_8 = {.nh_sz = RTE_FIB_DIR24_8_2B, .num_tbl8 = IPV4_GROUPS}};
    struct rte_fib6_conf ipv6 = {.type = RTE_FIB6_TRIE,
                                 .default_nh = NO_NEXT_HOP,
                                 .max_routes = ROUTE_MAX,
                                 .trie = {.nh_sz = RTE_FIB6_TRIE_4B, .num_tbl8 = IPV6_GROUPS}};

    vrfs->ipv4 = rte_fib_create("ipv4", SOCKET_ID_ANY, &ipv4);
    vrfs->ipv6 = rte_fib6_create("ipv6", SOCKET_ID_ANY, &ipv6);
    if (!vrfs->ipv4 || !vrfs->ipv6)
        return FAIL("cannot make the routing tables (%s): reserve more hugepages", rte_strerror(rte_errno));
    return set_up(vrfs, "default");
}

struct vrf *vrf_find(const char *name)
{
    VRF_FOREACH(vrf)
    if (strcmp(vrf->name, name) == 0)
        return vrf;
    return NULL;
}

struct vrf *vrf_acquire(const char *name)
{
    /* There are enough entries for every link to have its own VRF, so the loop always finds a free one. */
    struct vrf *vrf = vrf_find(name);

    for (struct vrf *place = vrfs; !vrf; place++) {
        if (place->name[0])
            continue;
        if (set_up(place, name) != 0)
            return NULL;
        vrf = place;
    }
    vrf->link_count++;
    return vrf;
}

static struct prefix_lengths *lengths_for(struct vrf *vrf, union address address)
{
    return address_is_ipv4(address) ? &vrf->ipv4_lengths : &vrf->ipv6_lengths;
}

/* `change` is 1 for a new route, and -1 for a removed one. */
static void count_route(struct vrf *vrf, const struct route *route, int change)
{
    struct prefix_lengths *in_use = lengths_for(vrf, route->key.address);
    unsigned before = in_use->uses[route->key.scope], count = 0;

    in_use->total += change;
    in_use->uses[route->key.scope] += change;
    if (before > 0 && before + change > 0)
        return;
    rte_seqcount_write_begin(&vrf->changes);
    for (unsigned length = 128; length > 0; length--)
        if (in_use->uses[length] > 0)
            in_use->lengths[count++] = length;
    in_use->count = count;
    rte_seqcount_write_end(&vrf->changes);
}

/* Points the route at `hop`, or deletes it if that is NO_NEXT_HOP. Returns 0 or a negative errno. */
static int write_table(struct vrf *vrf, struct route *route, uint16_t hop)
{
    union address address = route->key.address;
    uint8_t length = route->key.scope;
    bool is_ipv4 = address_is_ipv4(address);
    uint32_t ipv4 = rte_be_to_cpu_32(address.words[3]);
    const struct rte_ipv6_addr *ipv6 = (const struct rte_ipv6_addr *)address.bytes;
    int error = 0;

    rte_seqcount_write_begin(&vrf->changes);
    if (length == 0)
        *(is_ipv4 ? &vrf->ipv4_default : &vrf->ipv6_default) = hop;
    else if (vrf->ipv4 && hop == NO_NEXT_HOP)
        error = is_ipv4 ? rte_fib_delete(vrf->ipv4, ipv4, length) : rte_fib6_delete(vrf->ipv6, ipv6, length);
    else if (vrf->ipv4)
        error =
            is_ipv4 ? rte_fib_add(vrf->ipv4, ipv4, length, hop) : rte_fib6_add(vrf->ipv6, ipv6, length, hop);
    if (!error)
        route->hop = hop;
    tables_generation++;
    rte_seqcount_write_end(&vrf->changes);
    return error;
}

static struct route *find_route(struct vrf *vrf, struct prefix prefix)
{
    return (struct route *)index_find(&vrf->routes, prefix.length, prefix.address);
}

static void remove_route(struct vrf *vrf, struct route *route)
{
    uint16_t hop = route->hop;

    if (hop != NO_NEXT_HOP) {
        write_table(vrf, route, NO_NEXT_HOP);
        next_hop_release(hop);
    }
    index_remove(&vrf->routes, &route->key);
    count_route(vrf, route, -1);
    rcu_retire(route, free);
}

static struct route *add_route(struct vrf *vrf, struct prefix prefix)
{
    struct route *route =
        lengths_for(vrf, prefix.address)->total < ROUTE_MAX ? calloc(1, sizeof(*route)) : NULL;

    if (route) {
        route->key.address = prefix.address;
        route->key.scope = prefix.length;
        index_insert(&vrf->routes, &route->key);
        count_route(vrf, route, 1);
    }
    return route;
}

static int point_route(struct vrf *vrf, struct route *route, const struct weighted_hop *hops, unsigned count)
{
    int number = next_hop_acquire(hops, count), former = route->hop;

    if (number < 0)
        return -1;
    int error = number == former ? 0 : write_table(vrf, route, number);
    if (error) {
        next_hop_release(number);
        return FAIL("the routing table has no room for it: %s", rte_strerror(-error));
    }
    if (former != NO_NEXT_HOP)
        next_hop_release(former);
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
        if (next_hops[route->hop].links & link_bit(link))
            remove_route(link->vrf, route);
}

void vrf_release(struct vrf *vrf)
{
    if (--vrf->link_count > 0 || vrf == vrfs)
        return;
    INDEX_FOREACH (route, route, &vrf->routes)
        remove_route(vrf, route);
    index_free(&vrf->routes);
    vrf->name[0] = '\0';
}

unsigned routes_count(void)
{
    unsigned count = 0;

    VRF_FOREACH(vrf)
    count += vrf->routes.count;
    return count;
}

void routes_mark(void)
{
    VRF_FOREACH(vrf)
    INDEX_FOREACH (route, route, &vrf->routes)
        route->marked = true;
}

void routes_sweep(void)
{
    VRF_FOREACH(vrf)
    INDEX_FOREACH (route, route, &vrf->routes)
        if (route->marked)
            remove_route(vrf, route);
}

/* `bits` counts from the start of the 128-bit form, also for a mapped IPv4 address. */
static union address keep_bits(union address address, unsigned bits)
{
    address.halves[0] &= rte_cpu_to_be_64(bits < 64 ? ~(UINT64_MAX >> bits) : UINT64_MAX);
    address.halves[1] &= rte_cpu_to_be_64(bits > 64 ? UINT64_MAX << (128 - bits) : 0);
    return address;
}

static uint16_t try_each_length(const struct vrf *vrf, const struct prefix_lengths *in_use,
                                union address address, unsigned mapped_bits)
{
    for (unsigned i = 0; i < in_use->count; i++) {
        uint8_t length = in_use->lengths[i];
        const struct route *route =
            (const struct route *)index_find(&vrf->routes, length, keep_bits(address, mapped_bits + length));
        uint16_t hop = route ? route->hop : NO_NEXT_HOP;

        if (hop != NO_NEXT_HOP)
            return hop;
    }
    return NO_NEXT_HOP;
}

static __rte_noinline void try_ipv4(const struct vrf *vrf, const uint32_t *addresses, uint64_t *hops,
                                    unsigned count)
{
    for (unsigned i = 0; i < count; i++)
        hops[i] =
            try_each_length(vrf, &vrf->ipv4_lengths, address_from_ipv4(rte_cpu_to_be_32(addresses[i])), 96);
}

static __rte_noinline void try_ipv6(const struct vrf *vrf, const struct rte_ipv6_addr *addresses,
                                    uint64_t *hops, unsigned count)
{
    for (unsigned i = 0; i < count; i++)
        hops[i] = try_each_length(vrf, &vrf->ipv6_lengths, address_from_ipv6(&addresses[i]), 0);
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
        if (likely(vrf->ipv4))
            rte_fib_lookup_bulk(vrf->ipv4, addresses, hops, (int)count);
        else
            try_ipv4(vrf, addresses, hops, count);
        fall_back(hops, count, vrf->ipv4_default);
    } while (rte_seqcount_read_retry(&vrf->changes, began));
}

void routes_lookup_ipv6(struct vrf *vrf, const struct rte_ipv6_addr *addresses, uint64_t *hops,
                        unsigned count)
{
    uint32_t began;

    do {
        began = rte_seqcount_read_begin(&vrf->changes);
        if (likely(vrf->ipv6))
            rte_fib6_lookup_bulk(vrf->ipv6, addresses, hops, (int)count);
        else
            try_ipv6(vrf, addresses, hops, count);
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

#include "ip/multipath.h"

#include "base/tuple.h"
#include "tables/neighbours.h"

static inline uint64_t mix(uint64_t value)
{
    value = (value ^ value >> 32) * 0x9e3779b97f4a7c15;
    return (value ^ value >> 29) * 0xbf58476d1ce4e5b9;
}

/* Only the first fragment has ports, so those of a fragment never count. */
static uint64_t flow_hash(const struct headers *headers, uint32_t size)
{
    struct tuple tuple;

    if (headers->is_fragment || !tuple_of(&tuple, headers, size))
        tuple = (struct tuple){.source = headers->source, .destination = headers->destination};
    return mix(mix(tuple_addresses(&tuple)) + tuple_ports(&tuple));
}

/* By what the hop is, and not by its place in the route, which changes as others come and go. */
static uint64_t score(const struct next_hop *hop, uint64_t flow)
{
    return mix(mix(flow + hop->key.address.halves[1]) + hop->key.address.halves[0] + hop->link->number);
}

/* applianced has Linux probe these routers, and so we know only those that answer. */
static bool is_alive(const struct next_hop *hop)
{
    if (!hop->link->up || next_hop_is_on_link(hop))
        return hop->link->up;

    const struct neighbour *router = neighbour_find(hop->link, hop->key.address);
    return router && link_is_open(neighbour_link(router));
}

const struct next_hop *multipath_choose(const struct next_hop *shared, const struct headers *headers,
                                        uint32_t size, bool *is_detour)
{
    const uint64_t flow = flow_hash(headers, size);
    const unsigned count = next_hop_count(shared);
    const struct next_hop *last_resort = NULL;
    uint64_t scores[MULTIPATH_MAX] = {0};

    for (unsigned i = 0; i < count; i++)
        scores[i] = score(next_hop_member(shared, i), flow) | 1;
    for (unsigned tries = 0; tries < count; tries++) {
        unsigned best = 0;

        for (unsigned i = 1; i < count; i++)
            best = scores[i] > scores[best] ? i : best;
        scores[best] = 0;

        const struct next_hop *hop = next_hop_member(shared, best);
        *is_detour = tries > 0;
        if (likely(is_alive(hop)))
            return hop;
        if (!last_resort && hop->link->up)
            last_resort = hop;
    }
    /* Then the packet waits for a router to be resolved, or is refused, as on any route. */
    *is_detour = false;
    return last_resort ?: next_hop_member(shared, 0);
}

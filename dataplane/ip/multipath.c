#include "ip/multipath.h"

#include <math.h>

#include "ip/icmp.h"
#include "packet/checksum.h"
#include "packet/tuple.h"
#include "tables/neighbours.h"

static inline uint64_t mix(uint64_t value)
{
    value = (value ^ value >> 32) * 0x9e3779b97f4a7c15;
    return (value ^ value >> 29) * 0xbf58476d1ce4e5b9;
}

/*
 * An ICMP error goes to the sender of the packet that it quotes. So it gets the tuple of that packet's
 * replies, and takes the same next hop as they do.
 */
static bool tuple_of_error(struct tuple *tuple, const struct headers *headers, uint32_t size)
{
    uint8_t *quoted = icmp_quoted_header(headers, size);
    struct headers inner;

    if (!quoted || !address_equal(ip_source(quoted), headers->destination))
        return false;
    size -= quoted - headers->bytes;
    headers_parse(&inner, quoted, size);
    *tuple = (struct tuple){.source = inner.destination, .destination = inner.source};
    if ((inner.protocol == IPPROTO_TCP || inner.protocol == IPPROTO_UDP) && inner.ip_size + 4 <= size) {
        memcpy(&tuple->destination_port, quoted + inner.ip_size, 2);
        memcpy(&tuple->source_port, quoted + inner.ip_size + 2, 2);
    }
    return true;
}

/* Only the first fragment has ports, so all fragments are hashed by their addresses alone. */
static uint64_t flow_hash(const struct headers *headers, uint32_t size)
{
    struct tuple tuple;

    if (headers->is_fragment || !(tuple_of(&tuple, headers, size) || tuple_of_error(&tuple, headers, size)))
        tuple = (struct tuple){.source = headers->source, .destination = headers->destination};
    return mix(mix(tuple_addresses(&tuple)) + tuple_ports(&tuple));
}

/*
 * This is rendezvous hashing: the member with the highest score wins, in proportion to its weight. The score
 * depends on the router and link, and not on the position in the route, which changes as other members come
 * and go.
 */
static double score(const struct members *members, unsigned place, uint64_t flow)
{
    const struct next_hop *hop = &next_hops[members->members[place].number];
    uint64_t hash =
        mix(mix(flow + hop->key.address.halves[1]) + hop->key.address.halves[0] + hop->link->number);
    double fraction = (double)(int64_t)(hash >> 11 | 1) * 0x1p-53;

    return members->is_weighted ? members->members[place].weight / -log(fraction) : fraction;
}

/* applianced has Linux probe these routers, so only those that answer are in the neighbour table. */
static bool is_alive(const struct next_hop *hop)
{
    if (!hop->link->up || next_hop_is_on_link(hop))
        return hop->link->up;

    const struct neighbour *router = neighbour_find(hop->link, hop->key.address);
    return router && link_is_open(neighbour_link(router));
}

static bool is_on_live_link(const struct next_hop *hop)
{
    return hop->link->up;
}

static bool is_any(const struct next_hop *hop)
{
    return true;
}

/* Returns the member with the highest score among those that pass the test, or NULL. */
static __rte_always_inline const struct next_hop *best_of(const struct next_hop *multipath,
                                                          const struct link *link, uint64_t flow,
                                                          bool (*test)(const struct next_hop *))
{
    const struct next_hop *best = NULL;
    double highest = 0;

    for (unsigned place = 0; place < multipath->members->count; place++) {
        const struct next_hop *hop = next_hop_member(multipath, place);
        double own = score(multipath->members, place, flow);

        if (own > highest && (!link || hop->link == link) && test(hop)) {
            best = hop;
            highest = own;
        }
    }
    return best;
}

const struct next_hop *multipath_choose(const struct next_hop *multipath, const struct link *link,
                                        const struct headers *headers, uint32_t size, bool *is_detour)
{
    const uint64_t flow = flow_hash(headers, size);
    const struct next_hop *own = best_of(multipath, link, flow, is_any);

    *is_detour = false;
    if (likely(!own || is_alive(own)))
        return own;

    const struct next_hop *other = best_of(multipath, link, flow, is_alive);
    *is_detour = other;
    /* If none is alive, the packet waits for a router to be resolved or is refused, as on any route. */
    return other ?: best_of(multipath, link, flow, is_on_live_link) ?: own;
}

/* Returns the sum of the label that it has cleared, for adjusting a checksum. */
static uint16_t clear_label(struct rte_ipv6_hdr *ip)
{
    const rte_be32_t label = ip->vtc_flow & RTE_BE32(RTE_IPV6_HDR_FL_MASK);

    ip->vtc_flow ^= label;
    return checksum_fold(label);
}

void multipath_clear_flow_label(const struct headers *headers, uint32_t size)
{
    if (!headers->is_ipv6)
        return;

    struct icmp6_hdr *icmp = (struct icmp6_hdr *)(headers->bytes + headers->ip_size);
    struct rte_ipv6_hdr *quoted = icmp_quoted_header(headers, size);

    clear_label(headers->ipv6);
    if (quoted)
        icmp->icmp6_cksum = checksum_replace(icmp->icmp6_cksum, clear_label(quoted), 0);
}

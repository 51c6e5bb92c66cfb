#include "ip/multipath.h"

#include "ip/icmp.h"
#include "packet/checksum.h"
#include "packet/tuple.h"
#include "tables/neighbours.h"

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
static unsigned bucket_of(const struct headers *headers, uint32_t size)
{
    struct tuple tuple;

    if (headers->is_fragment ||
        !(tuple_of(&tuple, headers, size, 0) || tuple_of_error(&tuple, headers, size)))
        tuple = (struct tuple){.source = headers->source, .destination = headers->destination};
    return multipath_hash(tuple_addresses(&tuple), tuple_ports(&tuple));
}

unsigned multipath_parse_bucket(uint8_t *ip, uint32_t size)
{
    struct headers headers;

    headers_parse(&headers, ip, size);
    return bucket_of(&headers, size);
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
                                                          const struct link *link, unsigned bucket,
                                                          bool (*test)(const struct next_hop *))
{
    const struct next_hop *best = NULL;
    double highest = 0;

    for (unsigned place = 0; place < multipath->members->count; place++) {
        const struct next_hop *hop = next_hop_member(multipath, place);
        double own = member_score(multipath->members, place, bucket);

        if (own > highest && (!link || hop->link == link) && test(hop)) {
            best = hop;
            highest = own;
        }
    }
    return best;
}

const struct next_hop *multipath_choose_for(const struct next_hop *multipath, const struct link *link,
                                            unsigned bucket, bool *is_detour)
{
    const struct next_hop *own = link ? best_of(multipath, link, bucket, is_any)
                                      : next_hop_member(multipath, multipath->members->buckets[bucket]);

    *is_detour = false;
    if (likely(!own || is_alive(own)))
        return own;

    const struct next_hop *other = best_of(multipath, link, bucket, is_alive);
    *is_detour = other;
    /* If none is alive, the packet waits for a router to be resolved or is refused, as on any route. */
    return other ?: best_of(multipath, link, bucket, is_on_live_link) ?: own;
}

const struct next_hop *multipath_choose(const struct next_hop *multipath, const struct link *link,
                                        const struct headers *headers, uint32_t size, bool *is_detour)
{
    return multipath_choose_for(multipath, link, bucket_of(headers, size), is_detour);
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

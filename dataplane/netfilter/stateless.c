#include "netfilter/stateless.h"

#include "capture/capture.h"

enum { EVERY_SERVICE = 0xffffff, EVERY_PORT = 0xffff, FRAGMENT_HEADER = 8 };

/* This is what a rule is matched against, for one direction of a flow. */
struct query {
    const struct link *from, *to;
    filter_key source, destination;
    struct range services; /* This is a wider range if the packet hides its protocol or port. */
    bool is_later_fragment;
};

static filter_key key_of(union address address)
{
    return (filter_key)rte_be_to_cpu_64(address.halves[0]) << 64 | rte_be_to_cpu_64(address.halves[1]);
}

/* Returns the first range that does not end below the key, or NULL. */
static const struct range *range_from(struct ranges list, filter_key key)
{
    unsigned low = 0, high = list.count;

    while (low < high) {
        unsigned middle = (low + high) / 2;

        if (list.ranges[middle].last < key)
            low = middle + 1;
        else
            high = middle;
    }
    return low < list.count ? &list.ranges[low] : NULL;
}

static bool contains(struct ranges list, filter_key key)
{
    const struct range *range = range_from(list, key);

    return range && range->first <= key;
}

/*
 * A packet that hides its port is denied if any port would be. A later fragment is allowed if any port would
 * be, because it is useless without the first fragment.
 */
static bool has_service(const struct filter_rule *rule, const struct query *query)
{
    const struct range *range = range_from(rule->services, query->services.first);

    if (!range)
        return false;
    if (rule->denies != query->is_later_fragment)
        return range->first <= query->services.last;
    return range->first <= query->services.first && range->last >= query->services.last;
}

/* Returns the rule that denies the packet, or NULL. */
static const struct filter_rule *denial(const struct filter *filter, const struct query *query)
{
    const unsigned from = filter->places[query->from->number], to = filter->places[query->to->number];

    if (from == filter->names.count || to == filter->names.count)
        return NULL;
    for (const struct filter_rule *rule = filter->rules; rule < filter->rules + filter->rule_count; rule++)
        if (link_set_has(&rule->from, from) && link_set_has(&rule->to, to) &&
            contains(rule->destinations, query->destination) && contains(rule->sources, query->source) &&
            has_service(rule, query))
            return rule->denies ? rule : NULL;
    return NULL;
}

static uint8_t protocol_of(const struct headers *headers)
{
    if (!headers->is_ipv6)
        return headers->ipv4->next_proto_id;
    return headers->is_later_fragment ? headers->bytes[headers->ip_size - FRAGMENT_HEADER]
                                      : headers->protocol;
}

/* `place` is 0 for the source port, and 1 for the destination port. */
static struct range services_of(const struct headers *headers, uint32_t size, unsigned place)
{
    const uint8_t protocol = protocol_of(headers);
    const rte_be16_t *ports = (const rte_be16_t *)(headers->bytes + headers->ip_size);
    const uint32_t first = protocol << 16;

    if (headers->is_ipv6 && (protocol == IPPROTO_NONE || ipv6_is_extension(protocol)))
        return (struct range){0, EVERY_SERVICE};
    if (headers->is_later_fragment || headers->ip_size + 2 * sizeof(*ports) > size)
        return (struct range){first, first | EVERY_PORT};
    return (struct range){first | rte_be_to_cpu_16(ports[place]), first | rte_be_to_cpu_16(ports[place])};
}

/*
 * Returns whether the packet cannot open a flow. It may then be a reply in a flow that the other end opened,
 * and passes if the rules allow that direction.
 */
static bool may_be_answer(const struct headers *headers, uint32_t size)
{
    if (headers->tcp)
        return (headers->tcp->tcp_flags & (RTE_TCP_SYN_FLAG | RTE_TCP_ACK_FLAG)) != RTE_TCP_SYN_FLAG;
    if (headers->protocol != IPPROTO_ICMPV6 || headers->ip_size >= size)
        return false;

    uint8_t type = headers->bytes[headers->ip_size];
    return type == ICMP6_ECHO_REPLY || !(type & ICMP6_INFOMSG_MASK);
}

static bool all_allow(const struct filters *all, const struct rte_mbuf *packet, const struct headers *headers,
                      const struct link *to, enum filter_scope scope)
{
    const struct link *from = packet_link(packet);
    const struct span span = all->spans[from->number];

    if (likely(span.end == 0))
        return true;

    const uint32_t size = packet->data_len;
    const filter_key source = key_of(headers->source), destination = key_of(headers->destination);
    const struct query as_opener = {from,
                                    to,
                                    source,
                                    destination,
                                    services_of(headers, size, 1),
                                    headers->is_later_fragment},
                       as_answer = {to, from, destination, source, services_of(headers, size, 0), false};
    const bool is_unicast = scope != FILTER_MULTICAST && !(packet->port & PACKET_MULTICAST);

    for (const struct filter *filter = all->filters + span.first; filter < all->filters + span.end;
         filter++) {
        const struct filter_rule *rule = filter->scope == scope ? denial(filter, &as_opener) : NULL;

        if (rule && !(is_unicast && may_be_answer(headers, size) && !denial(filter, &as_answer))) {
            TRACE(packet, "filter firewall rule %u denies it toward %s", rule->number, to->name);
            return false;
        }
    }
    return true;
}

bool filter_allows(const struct rte_mbuf *packet, const struct headers *headers, const struct link *to,
                   enum filter_scope scope)
{
    return all_allow(filters, packet, headers, to, scope) &&
           all_allow(former_filters, packet, headers, to, scope);
}

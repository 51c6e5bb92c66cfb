#include "slow_path/multicast.h"

#include "capture/capture.h"
#include "netfilter/stateless.h"
#include "slow_path/group.h"
#include "slow_path/local.h"
#include "tables/listeners.h"

/* Returns the links to which the packet may be routed. If a check forbids routing, it sets `reason`. */
static link_set routed_links(const struct link *from, union address source, bool is_last_hop,
                             const struct listeners *entry, enum drop_reason *reason)
{
    link_set set = entry->links & entry->routed & ~link_siblings(from) & ~link_bit(from);

    if (!set || !(entry->routed & link_bit(from)))
        return 0;
    if (!address_is_routable(source))
        *reason = address_is_link_local(source) ? DROP_beyond_scope : DROP_martian_source;
    else if (is_last_hop)
        *reason = DROP_ttl_exceeded;
    /* Without this check, two gateways between the same links would loop the packet until its TTL ran out. */
    else if (!reverse_path_is_valid(from, source))
        *reason = DROP_reverse_path;
    else
        return set;
    return 0;
}

static void send_copy(const struct rte_mbuf *packet, struct link *link)
{
    struct rte_mbuf *copy = packet_copy(packet);
    struct headers headers;

    if (copy) {
        TRACE(packet, "copy to %s", link->name);
        headers_parse(&headers, packet_data(copy), copy->data_len);
        group_send(copy, link, &headers);
    }
}

static void send_copies(const struct rte_mbuf *packet, link_set set)
{
    LINK_FOREACH_IN (link, set)
        send_copy(packet, link);
}

static link_set open_links(link_set set)
{
    LINK_FOREACH_IN (link, set)
        if (!link_is_open(link) || link->is_leaving)
            set &= ~link_bit(link);
    return set;
}

/* Returns the links that the stateless filters allow, and counts a drop for each of the others. */
static link_set allowed_links(const struct rte_mbuf *packet, const struct headers *headers, link_set set)
{
    enum filter_scope scope = address_is_multicast(headers->destination) ? FILTER_MULTICAST : FILTER_BRIDGED;

    LINK_FOREACH_IN (link, set)
        if (!filter_allows(packet, headers, link, scope)) {
            count_drop(DROP_firewall_denied, &(struct dropped){.packet = packet});
            set &= ~link_bit(link);
        }
    return set;
}

const struct link *multicast_only_link(const struct link *from, union address source, union address group)
{
    const struct listeners *entry = listeners_find(from->vrf, group);
    enum drop_reason reason;

    if (!entry || from->is_blocked || from->is_leaving || group_is_link_scoped(group))
        return NULL;

    const link_set set =
        open_links((entry->links & link_siblings(from)) | routed_links(from, source, false, entry, &reason));
    return rte_is_power_of_2(set) ? &links[__builtin_ctz(set)] : NULL;
}

void multicast_forward(struct rte_mbuf *packet, const struct headers *headers)
{
    const struct link *from = packet_link(packet);

    if (from->is_leaving) {
        drop(packet, DROP_bridge_blocked);
        return;
    }
    /*
     * IGMP and MLD do not cross a bridge. Each side has its own querier, so that a host with an old version
     * on one side does not force that version on the other.
     */
    if (headers_are_membership(headers, packet->data_len)) {
        local_deliver(packet);
        return;
    }
    if (!address_is_multicast(headers->destination) || group_is_link_scoped(headers->destination)) {
        send_copies(packet, allowed_links(packet, headers, open_links(link_siblings(from))));
        local_deliver(packet);
        return;
    }

    const struct listeners *entry = listeners_find(from->vrf, headers->destination);
    if (!entry) {
        local_deliver(packet);
        return;
    }

    enum drop_reason reason = DROP_no_listener;
    link_set wanted = (entry->links & link_siblings(from)) |
                      routed_links(from, headers->source, headers_ttl(headers) <= 1, entry, &reason);
    link_set set = open_links(wanted);
    if (!set) {
        drop(packet, wanted ? DROP_link_down : reason);
        return;
    }
    set = allowed_links(packet, headers, set);
    if (!set) {
        /* The drop has been counted already, once for each link. */
        IF_CAPTURING(trace_write_drop(trace_number(packet, true), DROP_firewall_denied));
        rte_pktmbuf_free(packet);
        return;
    }
    /* The first link gets the packet itself, so with one listener nothing is copied. */
    send_copies(packet, set & (set - 1));
    group_send(packet, &links[__builtin_ctz(set)], headers);
}

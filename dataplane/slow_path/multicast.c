#include "slow_path/multicast.h"

#include "capture/capture.h"
#include "netfilter/stateless.h"
#include "slow_path/group.h"
#include "slow_path/local.h"
#include "tables/listeners.h"

/* If a check forbids routing, this sets `reason`. */
static bool may_route(const struct link *from, union address source, bool is_last_hop,
                      enum drop_reason *reason)
{
    if (!address_is_routable(source))
        *reason = address_is_link_local(source) ? DROP_beyond_scope : DROP_martian_source;
    else if (is_last_hop)
        *reason = DROP_ttl_exceeded;
    /* Without this check, two gateways between the same links would loop the packet until its TTL ran out. */
    else if (!reverse_path_is_valid(from, source))
        *reason = DROP_reverse_path;
    else
        return true;
    return false;
}

static bool carries_groups(const struct link *link)
{
    return link_is_open(link) && !link->is_leaving;
}

/* Fills in the links to which a group's packet goes, and returns their number. If it is 0, `reason` may say
 * why. */
static unsigned find_listeners(struct link *found[LINK_MAX], const struct link *from, union address source,
                               bool is_last_hop, const struct listeners *entry, enum drop_reason *reason)
{
    unsigned count = 0;
    bool is_any_down = false;

    LINK_FOREACH_IN (to, &entry->links) {
        const bool is_routed = to != from && link_set_has(&entry->routed, from->number) &&
                               link_set_has(&entry->routed, to->number);

        if (!are_siblings(from, to) && !(is_routed && may_route(from, source, is_last_hop, reason)))
            continue;
        if (carries_groups(to))
            found[count++] = to;
        else
            is_any_down = true;
    }
    if (is_any_down)
        *reason = DROP_link_down;
    return count;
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

/* Counts a drop if the stateless filters deny the packet. */
static bool is_allowed(const struct rte_mbuf *packet, const struct headers *headers, const struct link *to)
{
    enum filter_scope scope = address_is_multicast(headers->destination) ? FILTER_MULTICAST : FILTER_BRIDGED;

    if (filter_allows(packet, headers, to, scope))
        return true;
    count_drop(DROP_firewall_denied, &(struct dropped){.packet = packet});
    return false;
}

/* The first link that allows the packet gets the packet itself, so with one listener nothing is copied. */
static void send_to_each(struct rte_mbuf *packet, const struct headers *headers, struct link *const *to,
                         unsigned count)
{
    struct link *first = NULL;

    for (unsigned i = 0; i < count; i++) {
        if (!is_allowed(packet, headers, to[i]))
            continue;
        if (first)
            send_copy(packet, to[i]);
        else
            first = to[i];
    }
    if (first) {
        group_send(packet, first, headers);
        return;
    }
    /* The drop has been counted already, once for each link. */
    IF_CAPTURING(trace_write_drop(trace_number(packet, true), DROP_firewall_denied));
    rte_pktmbuf_free(packet);
}

const struct link *multicast_only_link(const struct link *from, union address source, union address group)
{
    const struct listeners *entry = listeners_find(from->vrf, group);
    struct link *found[LINK_MAX];
    enum drop_reason reason;

    if (!entry || from->is_blocked || from->is_leaving || group_is_link_scoped(group))
        return NULL;
    return find_listeners(found, from, source, false, entry, &reason) == 1 ? found[0] : NULL;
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
        SIBLING_FOREACH (sibling, from)
            if (carries_groups(sibling) && is_allowed(packet, headers, sibling))
                send_copy(packet, sibling);
        local_deliver(packet);
        return;
    }

    const struct listeners *entry = listeners_find(from->vrf, headers->destination);
    if (!entry) {
        local_deliver(packet);
        return;
    }

    enum drop_reason reason = DROP_no_listener;
    struct link *found[LINK_MAX];
    const unsigned count =
        find_listeners(found, from, headers->source, headers_ttl(headers) <= 1, entry, &reason);

    if (count > 0)
        send_to_each(packet, headers, found, count);
    else
        drop(packet, reason);
}

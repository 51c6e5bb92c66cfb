#include "ip/route.h"

#include "ip/fit.h"
#include "ip/hold.h"
#include "ip/icmp.h"
#include "ip/local.h"
#include "ip/shortcuts.h"

static void send_to_neighbour(struct rte_mbuf *packet, const struct next_hop *hop, union address destination,
                              uint32_t generation)
{
    union address address = next_hop_address(hop, destination);
    struct neighbour *neighbour = neighbour_find(hop->link, address);

    if (!neighbour) {
        hold_for_address(packet, hop->link, address, WAIT_NEIGHBOUR);
        return;
    }
    /* A new neighbour is unused, so what waited for it always goes before the first packet to find it. */
    if (!(neighbour->used & this_worker_bit())) {
        neighbour->used |= this_worker_bit();
        hold_release_address(hop->link, address);
    }

    struct exit exit = {.link = hop->link, .end = end_through(hop, neighbour), .mac = neighbour->mac};
    if (packet_is_forwarded(packet))
        shortcut_remember(hop, destination, &exit, generation);
    if (neighbour->peer)
        fit_and_send_to_peer(packet, &exit);
    else
        fit_and_send(packet, &exit);
}

/* Whether a packet that is not for us may be passed on. Otherwise it has been dropped. */
static bool may_forward(struct rte_mbuf *packet, const struct headers *headers)
{
    if (packet->port & PACKET_MULTICAST)
        drop(packet, DROP_other_host);
    else if (!address_is_routable(headers->destination))
        drop(packet, DROP_martian_destination);
    else if (headers->is_ipv6 && ipv6_is_link_local(headers->source))
        icmp_refuse(packet, DROP_beyond_scope);
    else if (!address_is_routable(headers->source))
        drop(packet, DROP_martian_source);
    else if ((headers->is_ipv6 ? headers->ipv6->hop_limits : headers->ipv4->time_to_live) <= 1)
        icmp_refuse(packet, DROP_ttl_exceeded);
    else
        return true;
    return false;
}

static bool stays_on_link(const struct headers *headers)
{
    if (headers->is_ipv6)
        return ipv6_is_multicast(headers->destination) || ipv6_is_link_local(headers->destination);
    return ipv4_is_multicast(headers->ipv4->dst_addr) || headers->ipv4->dst_addr == UINT32_MAX;
}

/* A mapped address in an IPv6 header must not be taken for the IPv4 host's. */
static bool has_mapped_address(const struct headers *headers)
{
    return headers->is_ipv6 && (address_is_ipv4(headers->source) || address_is_ipv4(headers->destination));
}

void route(struct rte_mbuf *packet)
{
    struct link *link = packet_link(packet);
    uint32_t generation = tables_generation;
    const struct next_hop *hop = route_lookup(link->vrf, ip_destination(packet_data(packet)));
    const struct next_hop back = {.link = link, .type = ROUTE_FORWARD, .mtu = link->mtu, .mss = MSS_UNSET};
    struct headers headers;

    headers_parse(&headers, packet_data(packet), packet->data_len);
    if (has_mapped_address(&headers)) {
        drop(packet, address_is_ipv4(headers.source) ? DROP_martian_source : DROP_martian_destination);
        return;
    }
    if (packet->port & PACKET_OWN_ERROR && stays_on_link(&headers) && hop->type != ROUTE_LOCAL) {
        hop = &back;
    } else if (stays_on_link(&headers) || hop->type == ROUTE_LOCAL) {
        local_deliver(packet);
        return;
    }
    if (packet_is_forwarded(packet) && !may_forward(packet, &headers))
        return;

    if (hop->type == ROUTE_BLACKHOLE)
        drop(packet, DROP_blackhole);
    else if (hop->type != ROUTE_FORWARD)
        icmp_refuse(packet, hop->type == ROUTE_PROHIBIT ? DROP_prohibited : DROP_no_route);
    else if (!hop->link->up)
        icmp_refuse(packet, DROP_link_down);
    else
        send_to_neighbour(packet, hop, headers.destination, generation);
}

#include "slow_path/route.h"

#include "capture/capture.h"
#include "capture/hints.h"
#include "fit/fit.h"
#include "ip/adjacency.h"
#include "ip/hold.h"
#include "ip/icmp.h"
#include "ip/multipath.h"
#include "netfilter/punt.h"
#include "netfilter/stateless.h"
#include "netfilter/vrf_rules.h"
#include "slow_path/local.h"
#include "slow_path/multicast.h"

static void trace_route(const struct rte_mbuf *packet, const struct next_hop *hop)
{
    bool is_direct = next_hop_is_on_link(hop), has_vrf = hop->link->vrf != vrfs;

    TRACE(packet, "route %s%s%son %s%s%s", is_direct ? "" : "via ",
          is_direct ? "" : address_format(hop->key.address).text, is_direct ? "" : " ", hop->link->name,
          has_vrf ? " in VRF " : "", has_vrf ? hop->link->vrf->name : "");
}

static void trace_neighbour(const struct rte_mbuf *packet, const struct egress *egress)
{
    char mac[3 * RTE_ETHER_ADDR_LEN];

    hex_format(egress->mac.addr_bytes, RTE_ETHER_ADDR_LEN, mac);
    if (egress->endpoint.peer)
        TRACE(packet, "neighbour GUID 0x%016" PRIx64 " on %s, MTU %u",
              rte_be_to_cpu_64(egress->endpoint.peer->key.address.halves[1]), egress->link->name,
              egress->endpoint.mtu);
    else
        TRACE(packet, "neighbour %s on %s, MTU %u", mac, egress->link->name, egress->endpoint.mtu);
}

static void send_to_neighbour(struct rte_mbuf *packet, const struct headers *headers,
                              const struct next_hop *hop)
{
    union address address = next_hop_address(hop, headers->destination);
    struct neighbour *neighbour = neighbour_find(hop->link, address);

    IF_CAPTURING(trace_route(packet, hop));
    if (!neighbour) {
        hold_for_address(packet, hop->link, address, WAIT_NEIGHBOUR);
        return;
    }
    /*
     * A new neighbour starts out unused. So the first packet to find it releases those that were held for it,
     * and cannot overtake them.
     */
    if (!(neighbour->used & this_worker_bit())) {
        neighbour->used |= this_worker_bit();
        hold_release_address(hop->link, address);
    }

    struct egress egress = {.link = neighbour_link(neighbour),
                            .endpoint = endpoint_through(hop, neighbour),
                            .mac = neighbour->mac};
    IF_CAPTURING(trace_neighbour(packet, &egress));
    if (!link_is_open(egress.link)) {
        icmp_refuse(packet, egress.link->up ? DROP_bridge_blocked : DROP_link_down);
        return;
    }
    if (headers_ttl(headers) <= 1 && must_decrement_ttl(packet, egress.link)) {
        icmp_refuse(packet, DROP_ttl_exceeded);
        return;
    }
    if (packet_is_forwarded(packet) && !address_is_link_local(headers->destination))
        adjacency_remember(hop, headers->destination, neighbour, &egress);
    if (neighbour->peer)
        fit_and_send_to_peer(packet, &egress);
    else
        fit_and_send(packet, &egress);
}

static void drop_for_reverse_path(struct rte_mbuf *packet)
{
    hint_note(HINT_REVERSE_PATH, packet, packet->pkt_len);
    drop(packet, DROP_reverse_path);
}

/* Makes a router's checks on a packet for another host. Returns false if it has dropped the packet. */
static bool may_forward(struct rte_mbuf *packet, const struct headers *headers, const struct next_hop *hop)
{
    const struct link *link = packet_link(packet);
    bool stays_in_bridge = link->bridge && hop->link == link->bridge;
    bool is_from_link_local = address_is_link_local(headers->source);

    if (packet->port & PACKET_MULTICAST)
        drop(packet, DROP_other_host);
    else if (!address_is_routable(headers->destination) && !address_is_link_local(headers->destination))
        drop(packet, DROP_martian_destination);
    else if (is_from_link_local && !(stays_in_bridge && next_hop_is_on_link(hop)))
        icmp_refuse(packet, DROP_beyond_scope);
    else if (!is_from_link_local && !address_is_routable(headers->source))
        drop(packet, DROP_martian_source);
    else if (!is_from_link_local && link->checks_reverse_path &&
             !reverse_path_is_valid(link, headers->source))
        drop_for_reverse_path(packet);
    /* Within a bridge the TTL is checked later, as only the neighbour shows whether it is decremented. */
    else if (headers_ttl(headers) <= 1 && !stays_in_bridge)
        icmp_refuse(packet, DROP_ttl_exceeded);
    else
        return true;
    return false;
}

/* A subnet's broadcast is recognised by having a local route and a link-layer group as its destination. */
static bool is_for_group(const struct rte_mbuf *packet, const struct headers *headers,
                         const struct next_hop *hop)
{
    return address_is_multicast(headers->destination) ||
           (!headers->is_ipv6 && (headers->ipv4->dst_addr == UINT32_MAX ||
                                  (hop->type == ROUTE_LOCAL && packet->port & PACKET_MULTICAST)));
}

/* The tables would take a mapped address in an IPv6 header for the IPv4 host's, so it is refused. */
static bool has_mapped_address(const struct headers *headers)
{
    return headers->is_ipv6 && (address_is_ipv4(headers->source) || address_is_ipv4(headers->destination));
}

/* Handles every packet that is not unicast for another host, and returns whether it has taken this one. */
static bool divert(struct rte_mbuf *packet, const struct headers *headers, const struct next_hop *hop)
{
    const struct link *link = packet_link(packet);
    bool is_forwarded = packet_is_forwarded(packet);
    /* The main thread relays ND across a bridge. */
    bool is_relayed = link->bridge && headers_are_nd(headers, packet->data_len);

    if (has_mapped_address(headers))
        drop(packet, address_is_ipv4(headers->source) ? DROP_martian_source : DROP_martian_destination);
    else if (is_forwarded && link->is_blocked)
        drop(packet, DROP_bridge_blocked);
    else if (!is_relayed && is_for_group(packet, headers, hop))
        multicast_forward(packet, headers);
    else if (is_relayed || hop->type == ROUTE_LOCAL ||
             (is_forwarded && !link->bridge && address_is_link_local(headers->destination)))
        local_deliver(packet);
    else
        return false;
    return true;
}

/*
 * Chooses a next hop of a multipath route. Linux chooses the link for a punted packet, so the packet is
 * punted if a punt filter selects it toward any link of the route.
 */
static const struct next_hop *choose_member(struct rte_mbuf *packet, const struct headers *headers,
                                            const struct next_hop *multipath)
{
    const struct link *punted_to = NULL;
    bool is_detour;

    if (packet_link(packet)->punts && packet_is_as_received(packet))
        for (unsigned place = 0; place < next_hop_count(multipath); place++) {
            const struct link *to = next_hop_member(multipath, place)->link;

            if ((!punted_to || to > punted_to) && to->up && must_punt(packet, headers, to))
                punted_to = to;
        }
    if (punted_to && !multipath->link)
        multipath_clear_flow_label(headers, packet->data_len);

    const struct next_hop *hop =
        multipath_choose(multipath, punted_to, headers, packet->data_len, &is_detour);
    counters.events[EVENT_detoured] += is_detour;
    return hop;
}

/* Drops, punts or sends a packet whose next hop is on a link that is up. */
static void forward_by(struct rte_mbuf *packet, const struct headers *headers, const struct next_hop *hop)
{
    const struct link *link = packet_link(packet);
    const bool is_checked = packet_is_as_received(packet);
    /* Linux would refuse to forward a link-local packet across a bridge, so a stateless filter checks it. */
    const bool is_link_local =
        address_is_link_local(headers->source) || address_is_link_local(headers->destination);

    if (is_checked && is_link_local && !filter_allows(packet, headers, hop->link, FILTER_BRIDGED))
        drop(packet, DROP_firewall_denied);
    else if (is_checked && link->punts && !is_link_local && must_punt(packet, headers, hop->link))
        local_punt(packet, headers, hop);
    else
        send_to_neighbour(packet, headers, hop);
}

/* Only Linux takes a packet out of a tenant's VRF, after NAT. The dataplane punts those that it could let
 * out. */
static void leave_vrf(struct rte_mbuf *packet, const struct headers *headers)
{
    const struct link *from = packet_link(packet);
    const struct next_hop *route = route_lookup(vrfs, headers->destination), *way_out = NULL;

    for (unsigned place = 0; place < next_hop_count(route); place++) {
        const struct next_hop *hop = next_hop_member(route, place);

        if (hop->link && link_set_has(&from->punt_links, hop->link->number) && (!way_out || hop->link->up))
            way_out = hop;
    }
    if (packet_is_as_received(packet) && vrf_with_pool(headers->destination) == from->vrf) {
        local_deliver(packet);
    } else if (!packet_is_as_received(packet) || !way_out) {
        icmp_refuse(packet, DROP_no_route);
    } else if (!way_out->link->up) {
        icmp_refuse(packet, DROP_link_down);
    } else {
        if (!route->link)
            multipath_clear_flow_label(headers, packet->data_len);
        TRACE(packet, "route out of VRF %s through NAT, toward %s", from->vrf->name, way_out->link->name);
        local_punt(packet, headers, way_out);
    }
}

void slow_path_route(struct rte_mbuf *packet)
{
    struct headers headers;

    headers_parse(&headers, packet_data(packet), packet->data_len);
    if (packet_is_as_received(packet)) {
        hint_check_size(packet, &headers);
        if (packet_link(packet)->punts && !apply_offload(packet, &headers))
            return;
    }

    /* NAT may have given the packet another link. */
    struct link *link = packet_link(packet);
    const struct next_hop on_link = {
        .link = link_or_bridge(link), .type = ROUTE_FORWARD, .mtu = UINT16_MAX, .mss = MSS_UNSET};
    const struct next_hop *hop = route_lookup(link->vrf, headers.destination);
    if (divert(packet, &headers, hop))
        return;
    if (address_is_link_local(headers.destination))
        hop = &on_link;
    if (hop->type == ROUTE_MULTIPATH)
        hop = choose_member(packet, &headers, hop);
    if (packet_is_as_received(packet) && !may_forward(packet, &headers, hop))
        return;

    if (hop->type == ROUTE_BLACKHOLE)
        drop(packet, DROP_blackhole);
    else if (hop->type == ROUTE_THROW)
        leave_vrf(packet, &headers);
    else if (hop->type != ROUTE_FORWARD)
        icmp_refuse(packet, hop->type == ROUTE_PROHIBIT ? DROP_prohibited : DROP_no_route);
    else if (!hop->link->up)
        icmp_refuse(packet, DROP_link_down);
    else
        forward_by(packet, &headers, hop);
}

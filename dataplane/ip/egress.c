#include "ip/egress.h"

#include "capture/capture.h"

struct endpoint endpoint_through(const struct next_hop *hop, const struct neighbour *neighbour)
{
    const bool is_on_link = next_hop_is_on_link(hop);
    const struct peer_settings settings =
        neighbour->peer ? peer_settings(neighbour->peer) : (struct peer_settings){0};
    const uint32_t mtu =
        RTE_MIN(RTE_MIN(hop->mtu, (uint32_t)neighbour_link(neighbour)->mtu), (uint32_t)neighbour->mtu);

    return (struct endpoint){.peer = neighbour->peer,
                             .settings = settings,
                             .mtu = settings.path ? RTE_MIN(mtu, peer_mtu(neighbour->peer, settings)) : mtu,
                             .mss = is_on_link || hop->mss == MSS_UNSET ? neighbour->mss : hop->mss,
                             .is_on_link = is_on_link};
}

struct endpoint endpoint_at(const struct link *link, union address address)
{
    const struct next_hop on_link = {.link = link_or_bridge(link), .mtu = link->mtu, .mss = MSS_UNSET};
    const struct next_hop *hop = next_hop_on(route_lookup(link->vrf, address), on_link.link) ?: &on_link;
    const struct neighbour *neighbour = neighbour_find(hop->link, next_hop_address(hop, address));

    if (neighbour && neighbour_link(neighbour) == link)
        return endpoint_through(hop, neighbour);
    return (struct endpoint){.mtu = RTE_MIN(hop->mtu, (uint32_t)link->mtu),
                             .mss = hop->mss,
                             .is_on_link = hop != &on_link && next_hop_is_on_link(hop)};
}

const char *egress_mode_text(const struct egress *egress)
{
    if (!egress->queue)
        return "";
    return egress->queue->is_connected ? ", over a connection" : ", as a datagram";
}

static bool queue_packet(const struct egress *egress, struct rte_mbuf *packet)
{
    rte_be16_t type = ip_ethertype(packet_data(packet));

    if (!egress->queue)
        return ethernet_send(egress->link, packet, egress->mac, type);
    send_queue_add(egress->queue, packet, type, egress->target);
    return true;
}

static __rte_noinline bool queue_and_capture(const struct egress *egress, struct rte_mbuf *packet)
{
    uint32_t number = trace_number(packet, true), length = packet->pkt_len;

    capture_sent(packet, egress->link, egress->mac, ip_ethertype(packet_data(packet)));
    if (!queue_packet(egress, packet)) {
        trace_write_drop(number, DROP_ethernet_queue_full);
        return false;
    }
    trace_write(number, true, "send %u bytes on %s%s", length, egress->link->name, egress_mode_text(egress));
    return true;
}

bool egress_send(const struct egress *egress, struct rte_mbuf *packet)
{
    return unlikely(capture_count > 0) ? queue_and_capture(egress, packet) : queue_packet(egress, packet);
}

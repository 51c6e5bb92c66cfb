#include "ip/egress.h"

#include "capture/capture.h"

struct end end_through(const struct next_hop *hop, const struct neighbour *neighbour)
{
    bool is_on_link = next_hop_is_on_link(hop);

    return (struct end){.peer = neighbour->peer,
                        .mtu = neighbour_mtu(hop, neighbour),
                        .mss = is_on_link || hop->mss == MSS_UNSET ? neighbour->mss : hop->mss,
                        .is_on_link = is_on_link};
}

struct end end_at(const struct link *link, union address address)
{
    const struct next_hop on_link = {.link = link_or_bridge(link), .mtu = link->mtu, .mss = MSS_UNSET};
    const struct next_hop *hop = next_hop_on(route_lookup(link->vrf, address), on_link.link) ?: &on_link;
    const struct neighbour *neighbour = neighbour_find(hop->link, next_hop_address(hop, address));

    if (neighbour && neighbour_link(neighbour) == link)
        return end_through(hop, neighbour);
    return (struct end){.mtu = RTE_MIN(hop->mtu, (uint32_t)link->mtu),
                        .mss = hop->mss,
                        .is_on_link = hop != &on_link && next_hop_is_on_link(hop)};
}

const char *exit_manner(const struct exit *exit)
{
    if (!exit->queue)
        return "";
    return exit->queue->is_connected ? ", over a connection" : ", as a datagram";
}

static bool queue_packet(const struct exit *exit, struct rte_mbuf *packet)
{
    rte_be16_t type = ip_ethertype(packet_data(packet));

    if (!exit->queue)
        return ethernet_send(exit->link, packet, exit->mac, type);
    send_queue_add(exit->queue, packet, type, exit->target);
    return true;
}

static __rte_noinline bool queue_tapped(const struct exit *exit, struct rte_mbuf *packet)
{
    uint32_t number = trace_number(packet, true), length = packet->pkt_len;

    tap_sent(packet, exit->link, exit->mac, ip_ethertype(packet_data(packet)));
    if (!queue_packet(exit, packet)) {
        trace_write_drop(number, DROP_ethernet_queue_full);
        return false;
    }
    trace_write(number, true, "send %u bytes on %s%s", length, exit->link->name, exit_manner(exit));
    return true;
}

bool exit_send(const struct exit *exit, struct rte_mbuf *packet)
{
    return unlikely(tap_count > 0) ? queue_tapped(exit, packet) : queue_packet(exit, packet);
}

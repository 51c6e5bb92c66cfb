#include "ip/exit.h"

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
    const struct next_hop *hop = route_lookup(link->vrf, address);

    if (hop->link != on_link.link)
        hop = &on_link;

    const struct neighbour *neighbour = neighbour_find(hop->link, next_hop_address(hop, address));
    if (neighbour && neighbour_link(neighbour) == link)
        return end_through(hop, neighbour);
    return (struct end){.mtu = RTE_MIN(hop->mtu, (uint32_t)link->mtu),
                        .mss = hop->mss,
                        .is_on_link = hop != &on_link && next_hop_is_on_link(hop)};
}

bool exit_send(const struct exit *exit, struct rte_mbuf *packet)
{
    rte_be16_t type = ip_ethertype(packet_data(packet));

    if (!exit->queue)
        return ethernet_send(exit->link, packet, exit->mac, type);
    send_queue_add(exit->queue, packet, type, exit->target);
    return true;
}

#include "slow_path/group.h"

#include "capture/capture.h"
#include "fit/fit.h"
#include "ip/hold.h"
#include "ipoib/own_address.h"
#include "packet/control.h"
#include "packet/packet_list.h"
#include "tables/groups.h"

static struct endpoint endpoint_of(const struct link *link, uint32_t mtu)
{
    return (struct endpoint){.mtu = RTE_MIN(mtu, (uint32_t)link->mtu), .mss = MSS_UNSET};
}

void datagram_send(struct rte_mbuf *packet, struct datagram_way way, const struct headers *headers)
{
    struct link *link = way.port->link;
    const struct egress egress = {.link = link,
                                  .endpoint = endpoint_of(link, way.mtu),
                                  .queue = datagram_own_sends(way.port),
                                  .target = way.target};

    if (packet->port & PACKET_FROM_TWIN && (!headers || headers_are_nd(headers, packet->data_len)))
        own_address_fill_in(packet, headers != NULL, way.port, way.named_worker, way.offers_connected);
    if (headers) {
        fit_and_send(packet, &egress);
        return;
    }
    IF_CAPTURING(capture_sent(packet, link, egress.mac, RTE_BE16(RTE_ETHER_TYPE_ARP)));
    TRACE_END(packet, "send %u bytes on %s%s", packet->pkt_len, link->name, egress_mode_text(&egress));
    send_queue_add(egress.queue, packet, RTE_BE16(RTE_ETHER_TYPE_ARP), way.target);
}

/* The MGID comes from the IP address, because a multicast MAC lacks some of the group's bits. */
static union address mgid_of(const struct rte_mbuf *packet, const struct link *link,
                             const struct headers *headers)
{
    union address broadcast = link->fabric->broadcast;

    if (!headers || !address_is_multicast(headers->destination))
        return broadcast;
    /*
     * A bridge relays every solicitation from its other side. They go to the broadcast group as ARP does,
     * because a join for each would load the subnet manager.
     */
    if (link->bridge && headers_are_nd(headers, packet->data_len))
        return broadcast;
    return mgid_for(headers->destination, broadcast);
}

/* The gateway's ARP and control traffic may use the slots that a flood has to leave. */
static bool has_room(const struct rte_mbuf *packet, const struct headers *headers, struct datagram_port *port)
{
    const bool is_control =
        packet->port & PACKET_FROM_TWIN && (!headers || headers_are_control(headers, packet->data_len)) &&
        packet->pkt_len <= RTE_MIN((uint32_t)port->link->fabric->mtu, (uint32_t)port->link->mtu);

    return is_control ? port->up && send_queue_has_slot(datagram_own_sends(port)) : datagram_has_room(port);
}

static void send_on_fabric(struct rte_mbuf *packet, struct link *link, const struct headers *headers)
{
    const struct fabric *fabric = link->fabric;
    union address mgid = mgid_of(packet, link, headers);
    const struct group *group = group_find(link, mgid);
    enum wait wait = group ? hold_ahead_of_group(link, mgid) : WAIT_GROUP;

    if (wait == WAIT_NONE && !has_room(packet, headers, group->port))
        wait = WAIT_QUEUE;
    if (wait == WAIT_NONE)
        datagram_send(packet,
                      (struct datagram_way){group->port,
                                            {group->path, MULTICAST_QPN, fabric->qkey},
                                            fabric->mtu,
                                            datagram_advertised_worker(group->port),
                                            false},
                      headers);
    else
        hold_for_address(packet, link, mgid, wait);
}

void group_send(struct rte_mbuf *packet, struct link *link, const struct headers *headers)
{
    if (packet_is_forwarded(packet)) {
        packet->port |= PACKET_HAS_EGRESS;
        packet_private(packet)->egress_link = link->number;
    }
    if (!link->up)
        drop(packet, DROP_link_down);
    else if (link->kind == LINK_INFINIBAND)
        send_on_fabric(packet, link, headers);
    else
        fit_and_send(packet, &(struct egress){.link = link,
                                              .endpoint = endpoint_of(link, link->mtu),
                                              .mac = group_mac(headers->destination)});
}

void group_resume(struct rte_mbuf *packet)
{
    struct headers headers;

    headers_parse(&headers, packet_data(packet), packet->data_len);
    group_send(packet, &links[packet_private(packet)->egress_link], &headers);
}

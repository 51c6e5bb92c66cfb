/* The worker's receiving and sending on Ethernet. */
#pragma once

#include "base/counters.h"
#include "ethernet/port.h"
#include "tables/links.h"

/* Adds what is to be routed to the empty burst, and disposes of the rest. Returns the number of frames. */
unsigned ethernet_receive(struct link *link, struct burst *burst);

/* Offers the backlog to the NIC. */
void ethernet_flush(struct link *link);
void ethernet_drop_backlog(struct link *link);

/* For a frame that has its header. Returns whether it is in the backlog, or was dropped. */
static inline bool ethernet_send_frame(struct link *link, struct rte_mbuf *frame)
{
    struct ethernet_port *port = link->ethernet;

    if (unlikely(port->backlog_count == ETHERNET_BACKLOG_MAX)) {
        ethernet_flush(link);
        if (port->backlog_count == ETHERNET_BACKLOG_MAX) {
            drop(frame, DROP_ethernet_queue_full);
            return false;
        }
    }
    port->backlog[port->backlog_count++] = frame;
    counters.links[link->number].tx_bytes += frame->pkt_len - RTE_ETHER_HDR_LEN;
    return true;
}

static inline bool ethernet_send(struct link *link, struct rte_mbuf *packet, const struct rte_ether_addr *to,
                                 rte_be16_t type)
{
    struct rte_ether_hdr *header = packet_ethernet_header(packet);

    header->dst_addr = *to;
    header->src_addr = link->mac;
    header->ether_type = type;
    packet_skip(packet, -RTE_ETHER_HDR_LEN);
    return ethernet_send_frame(link, packet);
}

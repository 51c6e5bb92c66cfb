#include "ethernet/frames.h"

#include <rte_ethdev.h>

#include "base/handover.h"

/* A tag with VLAN 0 carries only a priority, and the frame belongs to the untagged link. */
static bool strip_priority_tag(struct rte_mbuf *frame)
{
    uint8_t *start = packet_data(frame);
    const struct rte_vlan_hdr *tag = (const struct rte_vlan_hdr *)(start + RTE_ETHER_HDR_LEN);

    if (frame->data_len < RTE_ETHER_HDR_LEN + sizeof(*tag) || tag->vlan_tci & RTE_BE16(RTE_ETHER_MAX_VLAN_ID))
        return false;
    memmove(start + sizeof(*tag), start, 2 * RTE_ETHER_ADDR_LEN);
    packet_skip(frame, sizeof(*tag));
    return true;
}

static inline void strip_header(const struct link *link, struct rte_mbuf *frame, uint16_t flags)
{
    frame->port = link->number | flags;
    frame->ol_flags = 0;
    packet_skip(frame, RTE_ETHER_HDR_LEN);
}

static __rte_noinline void receive_unusual(struct link *link, struct rte_mbuf *frame, struct burst *burst)
{
    if (frame->nb_segs > 1)
        frame = packet_compact(frame);
    if (!frame)
        return;
    if (frame->data_len < RTE_ETHER_HDR_LEN) {
        drop(frame, DROP_truncated);
        return;
    }

    const struct rte_ether_hdr *header = packet_data(frame);
    if (header->ether_type == RTE_BE16(RTE_ETHER_TYPE_VLAN) && !strip_priority_tag(frame)) {
        drop(frame, DROP_unknown_vlan);
        return;
    }
    header = packet_data(frame);
    bool multicast = rte_is_multicast_ether_addr(&header->dst_addr);
    if (!multicast && !rte_is_same_ether_addr(&header->dst_addr, &link->mac)) {
        drop(frame, DROP_other_host);
        return;
    }
    strip_header(link, frame, multicast ? PACKET_MULTICAST : 0);
    if (!burst_add(burst, frame, header->ether_type))
        handover_to_twin(frame,
                         header->ether_type == RTE_BE16(RTE_ETHER_TYPE_ARP) ? TWIN_URGENT : TWIN_ORDINARY);
}

unsigned ethernet_receive(struct link *link, struct burst *burst)
{
    struct rte_mbuf *frames[BURST_MAX];
    unsigned count = rte_eth_rx_burst(link->ethernet->id, 0, frames, BURST_MAX);
    uint64_t bytes = 0;

    for (unsigned i = 0; i < count; i++)
        rte_prefetch0(packet_data(frames[i]));
    for (unsigned i = 0; i < count; i++) {
        struct rte_mbuf *frame = frames[i];
        const struct rte_ether_hdr *header = packet_data(frame);

        bytes += RTE_MAX(frame->pkt_len, (uint32_t)RTE_ETHER_HDR_LEN) - RTE_ETHER_HDR_LEN;
        if (likely(frame->nb_segs == 1 && frame->data_len >= RTE_ETHER_HDR_LEN &&
                   rte_is_same_ether_addr(&header->dst_addr, &link->mac) &&
                   burst_add(burst, frame, header->ether_type)))
            strip_header(link, frame, 0);
        else
            receive_unusual(link, frame, burst);
    }
    counters.links[link->number].rx_packets += count;
    counters.links[link->number].rx_bytes += bytes;
    return count;
}

void ethernet_flush(struct link *link)
{
    struct ethernet_port *port = link->ethernet;
    unsigned sent = rte_eth_tx_burst(port->id, 0, port->backlog, port->backlog_count);

    counters.links[link->number].tx_packets += sent;
    port->flush_count++;
    port->backlog_count -= sent;
    if (unlikely(port->backlog_count > 0))
        memmove(port->backlog, port->backlog + sent, port->backlog_count * sizeof(struct rte_mbuf *));
}

void ethernet_drop_backlog(struct link *link)
{
    struct ethernet_port *port = link->ethernet;

    for (unsigned i = 0; i < port->backlog_count; i++) {
        counters.links[link->number].tx_bytes -= port->backlog[i]->pkt_len - RTE_ETHER_HDR_LEN;
        drop(port->backlog[i], DROP_link_down);
    }
    port->flush_count++;
    port->backlog_count = 0;
}

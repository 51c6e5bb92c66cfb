/* A worker's receiving and sending on Ethernet. */
#pragma once

#include "base/burst.h"
#include "base/counters.h"
#include "ethernet/port.h"

static inline struct ethernet_queue *ethernet_own_queue(const struct link *link)
{
    return &link->ethernet->queues[this_worker];
}

/* Fills the burst with the frames that are ours, and drops the rest. Returns the number of frames. */
unsigned ethernet_receive(struct ethernet_queue *queue, struct burst *burst);

/* Offers the NIC all that waits. */
void ethernet_flush(struct ethernet_queue *queue);
void ethernet_drop_backlog(struct ethernet_queue *queue);

/* Whether that many frames can go straight to the backlog. */
static inline bool ethernet_make_room(struct ethernet_queue *queue, unsigned count)
{
    if (unlikely(queue->backlog_count + count > queue->backlog_limit) && queue->backlog_limit > 0)
        ethernet_flush(queue);
    return queue->backlog_count + count <= queue->backlog_limit;
}

/* For a frame that has its header. Returns whether it is queued, or was dropped. */
bool ethernet_send_frame(struct ethernet_queue *queue, struct rte_mbuf *frame);

/* `macs` are the destination and the source. */
static inline bool ethernet_send(struct ethernet_queue *queue, struct rte_mbuf *packet,
                                 const struct rte_ether_addr macs[2], rte_be16_t type)
{
    struct rte_ether_hdr *header = packet_ethernet_header(packet);

    memcpy(header, macs, 2 * sizeof(*macs));
    header->ether_type = type;
    packet_skip(packet, -RTE_ETHER_HDR_LEN);
    return ethernet_send_frame(queue, packet);
}

/* The same, once there is room. */
static inline void ethernet_send_heads(struct ethernet_queue *queue, struct heads heads,
                                       const struct rte_ether_addr macs[2], rte_be16_t type)
{
    const uint16_t *words = (const uint16_t *)macs;
    const __m128i header =
        (__m128i)(__v8hu){words[0], words[1], words[2], words[3], words[4], words[5], type, 0};
    struct rte_mbuf **backlog = &queue->backlog[queue->backlog_count];

    queue->backlog_count += heads.count;
    counters.links[queue->link->number].tx_bytes += heads.bytes;
    for (unsigned i = 0; i < heads.count; i++) {
        struct rte_mbuf *frame = heads.packets[i];
        uint8_t *ip = head_ip_header(frame);

        head_describe(frame, PACKET_OFFSET - RTE_ETHER_HDR_LEN, 0, heads.facts[i].length + RTE_ETHER_HDR_LEN);
        /* In one store, which writes the IP header's first two bytes back. */
        *(__m128i_u *)(ip - RTE_ETHER_HDR_LEN) = _mm_insert_epi16(header, *(const uint16_t *)ip, 7);
        backlog[i] = frame;
    }
}

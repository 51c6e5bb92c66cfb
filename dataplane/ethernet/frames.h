/* Receives and sends Ethernet frames on a worker, and removes and adds their VLAN tags. */
#pragma once

#include "base/counters.h"
#include "ethernet/port.h"
#include "packet/burst.h"

static inline struct ethernet_queue *ethernet_own_queue(const struct link *link)
{
    return &link->ethernet->queues[this_worker];
}

static inline unsigned ethernet_header_size(const struct link *link)
{
    return RTE_ETHER_HDR_LEN + (link->vlan ? RTE_VLAN_HLEN : 0);
}

/*
 * Fills the burst with the frames that are for the gateway, and drops the rest. Returns how many frames the
 * NIC delivered, including the dropped ones.
 */
unsigned ethernet_receive(struct ethernet_queue *queue, struct burst *burst);

/* Gives the NIC as many of the waiting frames as it will take. */
void ethernet_flush(struct ethernet_queue *queue);
void ethernet_drop_backlog(struct ethernet_queue *queue);

/* Returns whether `count` frames fit into the backlog, after flushing it if necessary. */
static inline bool ethernet_make_room(struct ethernet_queue *queue, unsigned count)
{
    if (unlikely(queue->backlog_count + count > queue->backlog_limit) && queue->backlog_limit > 0)
        ethernet_flush(queue);
    return queue->backlog_count + count <= queue->backlog_limit;
}

/* Sends a packet that has an untagged Ethernet header in its headroom. Returns false if it was dropped. */
bool ethernet_send_framed(const struct link *link, struct rte_mbuf *packet);

static inline bool ethernet_send(const struct link *link, struct rte_mbuf *packet, struct rte_ether_addr to,
                                 rte_be16_t type)
{
    *packet_ethernet_header(packet) = (struct rte_ether_hdr){to, link->mac, type};
    return ethernet_send_framed(link, packet);
}

/*
 * This is the fast path's send. ethernet_make_room() must have succeeded for the whole span. `macs` holds the
 * destination and then the source.
 */
static __rte_always_inline void ethernet_send_span(const struct link *link, struct ethernet_queue *queue,
                                                   struct span span, const struct rte_ether_addr macs[2],
                                                   rte_be16_t type)
{
    const uint16_t *words = (const uint16_t *)macs;
    const __m128i header =
        (__m128i)(__v8hu){words[0], words[1], words[2], words[3], words[4], words[5], type, 0};
    const unsigned offset = PACKET_OFFSET + span.l3_offset;
    struct rte_mbuf **backlog = &queue->backlog[queue->backlog_count];

    queue->backlog_count += span.count;
    counters.links[link->number].tx_packets += span.count;
    counters.links[link->number].tx_bytes += span.bytes;
    if (link->vlan) {
        const __m128i tagged = (__m128i)(__v8hu){words[0],
                                                 words[1],
                                                 words[2],
                                                 words[3],
                                                 words[4],
                                                 words[5],
                                                 RTE_BE16(RTE_ETHER_TYPE_VLAN),
                                                 rte_cpu_to_be_16(link->vlan)};
        const unsigned size = RTE_ETHER_HDR_LEN + RTE_VLAN_HLEN;

        for (unsigned i = 0; i < span.count; i++) {
            uint8_t *ip = head_ip_header(span.packets[i]) + span.l3_offset;

            head_fill_mbuf(span.packets[i], offset - size, 0, span.metadata[i].length + size);
            *(__m128i_u *)(ip - size) = tagged;
            ((rte_be16_t *)ip)[-1] = type;
            backlog[i] = span.packets[i];
        }
        return;
    }
    for (unsigned i = 0; i < span.count; i++) {
        struct rte_mbuf *frame = span.packets[i];
        uint8_t *ip = head_ip_header(frame) + span.l3_offset;

        head_fill_mbuf(frame, offset - RTE_ETHER_HDR_LEN, 0, span.metadata[i].length + RTE_ETHER_HDR_LEN);
        /* One 16-byte store writes the header, so it must include the IP header's first two bytes. */
        *(__m128i_u *)(ip - RTE_ETHER_HDR_LEN) = _mm_insert_epi16(header, *(const uint16_t *)ip, 7);
        backlog[i] = frame;
    }
}

/* Receives and sends Ethernet frames on a worker, and removes and adds their VLAN tags. */
#pragma once

#include "base/counters.h"
#include "ethernet/port.h"
#include "packet/burst.h"
#include "packet/dscp.h"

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

/* The bonding driver sends its LACP frames only during a send call, so this makes an empty one. */
void ethernet_tend_lacp(struct ethernet_queue *queue);

/* Returns whether `count` frames fit into the backlog, after flushing it if necessary. */
static inline bool ethernet_make_room(struct ethernet_queue *queue, unsigned count)
{
    if (unlikely(queue->backlog_count + count > queue->backlog_limit) && queue->backlog_limit > 0)
        ethernet_flush(queue);
    return queue->backlog_count + count <= queue->backlog_limit;
}

/* Lets the backlog grow, and stay unsent between bursts, because more may be appended to its frames. */
static inline void ethernet_gather(struct ethernet_queue *queue)
{
    if (queue->backlog_limit > 0)
        queue->backlog_limit = ETHERNET_GATHERED_MAX;
}

static inline bool ethernet_is_gathering(const struct ethernet_queue *queue)
{
    return queue->backlog_limit == ETHERNET_GATHERED_MAX;
}

/* Sends a packet that has an untagged Ethernet header in its headroom. Returns false if it was dropped. */
bool ethernet_send_framed(const struct link *link, struct rte_mbuf *packet);

static inline bool ethernet_send(const struct link *link, struct rte_mbuf *packet, struct rte_ether_addr to,
                                 rte_be16_t type)
{
    *packet_ethernet_header(packet) = (struct rte_ether_hdr){to, link->mac, type};
    return ethernet_send_framed(link, packet);
}

/* Writes the priority for the packet's DSCP into the tag before it, which must not have one yet. */
static inline void ethernet_set_priority(uint8_t *ip, const uint8_t *priorities)
{
    ((struct rte_vlan_hdr *)ip)[-1].vlan_tci |=
        rte_cpu_to_be_16(priorities[ip_dscp(ip)] << RTE_VLAN_PRI_SHIFT);
}

/*
 * Makes the fast path's packet into a frame. `start` is the first 16 bytes of a tagged frame, of which an
 * untagged one takes only the MACs.
 */
static __rte_always_inline void ethernet_frame(struct rte_mbuf *head, uint8_t *ip, uint32_t length,
                                               __m128i start, rte_be16_t type, bool is_tagged)
{
    const unsigned size = RTE_ETHER_HDR_LEN + (is_tagged ? RTE_VLAN_HLEN : 0);

    head_fill_mbuf(head, PACKET_OFFSET + (ip - head_ip_header(head)) - size, 0, length + size);
    if (is_tagged) {
        *(__m128i_u *)(ip - size) = start;
        ((rte_be16_t *)ip)[-1] = type;
    } else {
        /* One 16-byte store writes the header, so it must include the IP header's first two bytes. */
        *(__m128i_u *)(ip - size) = _mm_insert_epi32(start, (int)(type | (uint32_t)*(uint16_t *)ip << 16), 3);
    }
}

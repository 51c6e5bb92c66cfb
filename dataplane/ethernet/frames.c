#include "ethernet/frames.h"

#include <sched.h>

#include <rte_ethdev.h>

/* This is memmove() without its call. */
static inline void move_macs(uint8_t *macs, int distance)
{
    const uint64_t first = *(any_uint64 *)macs;
    const uint32_t rest = *(any_uint32 *)(macs + sizeof(first));

    *(any_uint64 *)(macs + distance) = first;
    *(any_uint32 *)(macs + distance + sizeof(first)) = rest;
}

/* Removes the tag and returns its VLAN. A tag that carries only a priority gives 0, the untagged link. */
static uint16_t strip_tag(struct rte_mbuf *frame)
{
    uint8_t *start = packet_data(frame);
    uint16_t vlan = rte_be_to_cpu_16(((const struct rte_vlan_hdr *)(start + RTE_ETHER_HDR_LEN))->vlan_tci);

    move_macs(start, RTE_VLAN_HLEN);
    packet_skip(frame, RTE_VLAN_HLEN);
    return vlan & RTE_ETHER_MAX_VLAN_ID;
}

static bool is_tagged(const struct rte_mbuf *frame)
{
    return frame->data_len >= RTE_ETHER_HDR_LEN + RTE_VLAN_HLEN &&
           ((const struct rte_ether_hdr *)packet_data(frame))->ether_type == RTE_BE16(RTE_ETHER_TYPE_VLAN);
}

/*
 * Handles multicast, chained and bad frames. Returns true if it put the frame into the burst at
 * `place`, and false if it dropped it.
 */
static __rte_noinline bool receive_unusual(const struct ethernet_port *port, struct rte_mbuf *frame,
                                           struct burst *burst, unsigned place)
{
    if (frame->nb_segs > 1)
        frame = packet_compact(frame);
    if (!frame)
        return false;

    const uint16_t vlan = is_tagged(frame) ? strip_tag(frame) : 0;
    const struct link *link = port->by_vlan[vlan], *counted = link ?: port->by_vlan[0];
    const struct rte_ether_hdr *header = packet_data(frame);
    if (counted) {
        counters.links[counted->number].rx_packets++;
        counters.links[counted->number].rx_bytes +=
            RTE_MAX(frame->pkt_len, (uint32_t)RTE_ETHER_HDR_LEN) - RTE_ETHER_HDR_LEN;
    }
    if (frame->data_len < RTE_ETHER_HDR_LEN) {
        drop_buffer(frame, DROP_truncated, DROPPED_FRAME(frame, .link = counted));
        return false;
    }
    /* A second tag is refused, because with it a host could choose the VLAN that a switch puts it in. */
    if (!link || header->ether_type == RTE_BE16(RTE_ETHER_TYPE_VLAN)) {
        drop_buffer(frame, DROP_unknown_vlan, DROPPED_FRAME(frame, .link = counted, .vlan = vlan));
        return false;
    }

    bool multicast = rte_is_multicast_ether_addr(&header->dst_addr);
    if (!multicast && !rte_is_same_ether_addr(&header->dst_addr, &port->mac)) {
        drop_buffer(frame, DROP_other_host, DROPPED_FRAME(frame, .link = link));
        return false;
    }
    frame->port = link->number | (multicast ? PACKET_MULTICAST : 0);
    frame->ol_flags = 0;
    packet_skip(frame, RTE_ETHER_HDR_LEN);
    burst_set_from_mbuf(burst, place, frame, header->ether_type);
    return true;
}

/*
 * Loads eight bytes and keeps the first six, so that one comparison covers a MAC, or an mbuf's data_off,
 * refcnt and nb_segs.
 */
static inline uint64_t six_bytes(const void *memory)
{
    uint64_t bytes;

    memcpy(&bytes, memory, sizeof(bytes));
    return bytes << 16;
}

/* A usual frame lies where the fast path expects it, in one buffer, and is for the port's own MAC. */
static inline bool is_usual(const struct rte_mbuf *frame, uint64_t own_mac)
{
    const struct rte_mbuf usual = {.data_off = RTE_PKTMBUF_HEADROOM, .refcnt = 1, .nb_segs = 1};

    return likely(six_bytes(&frame->rearm_data) == six_bytes(&usual.rearm_data)) &&
           likely(six_bytes(head_ip_header(frame) - RTE_ETHER_HDR_LEN) == own_mac) &&
           likely(frame->data_len > RTE_ETHER_HDR_LEN + RTE_VLAN_HLEN);
}

/* Takes frames into the burst for as long as they are usual and untagged, and returns how many it took. */
static unsigned receive_untagged(const struct link *link, struct burst *burst, size_t count)
{
    const uint64_t own_mac = six_bytes(&link->mac);
    const uint16_t number = link->number;
    uint64_t bytes = 0;
    size_t place;

    for (place = 0; place < count; place++) {
        const struct rte_mbuf *frame = burst->packets[place];
        const rte_be16_t type = ((const rte_be16_t *)head_ip_header(frame))[-1];
        const uint64_t size = frame->data_len;

        if (!is_usual(frame, own_mac) || unlikely(type == RTE_BE16(RTE_ETHER_TYPE_VLAN)))
            break;
        burst_set_metadata(burst, place, number, size - RTE_ETHER_HDR_LEN, type, 0);
        bytes += size;
    }
    counters.links[number].rx_packets += place;
    counters.links[number].rx_bytes += bytes - place * RTE_ETHER_HDR_LEN;
    return place;
}

/* Takes the frames from `first` on into the burst, whichever link each is of. Returns the burst's size. */
static __rte_noinline unsigned receive_mixed(const struct ethernet_port *port, struct burst *burst,
                                             size_t first, size_t count)
{
    const uint64_t own_mac = six_bytes(&port->mac);
    size_t kept = first;

    for (size_t i = first; i < count; i++) {
        struct rte_mbuf *frame = burst->packets[i];
        uint8_t *payload = head_ip_header(frame);
        const struct rte_vlan_hdr *tag = (const void *)payload;
        const bool has_tag = ((rte_be16_t *)payload)[-1] == RTE_BE16(RTE_ETHER_TYPE_VLAN);
        const unsigned offset = has_tag ? RTE_VLAN_HLEN : 0;
        const rte_be16_t type = ((rte_be16_t *)(payload + offset))[-1];
        const struct link *link =
            port->by_vlan[has_tag ? rte_be_to_cpu_16(tag->vlan_tci) & RTE_ETHER_MAX_VLAN_ID : 0];
        const uint64_t length = frame->data_len - RTE_ETHER_HDR_LEN - offset;

        if (unlikely(!is_usual(frame, own_mac) || !link || type == RTE_BE16(RTE_ETHER_TYPE_VLAN))) {
            kept += receive_unusual(port, frame, burst, kept);
            continue;
        }

        const uint16_t number = link->number;
        if (has_tag)
            move_macs(payload - RTE_ETHER_HDR_LEN, RTE_VLAN_HLEN);
        burst->packets[kept] = frame;
        burst_set_metadata(burst, kept++, number, length, type, offset);
        counters.links[number].rx_packets++;
        counters.links[number].rx_bytes += length;
    }
    return kept;
}

__rte_noinline unsigned ethernet_receive(struct ethernet_queue *queue, struct burst *burst)
{
    const struct ethernet_port *port = queue->port;
    const unsigned count = unlikely(queue->has_socket)
                               ? packet_socket_receive(&queue->port->socket, port->by_vlan[0], burst->packets)
                               : rte_eth_rx_burst(queue->port_id, queue->number, burst->packets, BURST_MAX);

    const struct link *untagged = port->by_vlan[0];
    burst->count = count > 0 && untagged ? receive_untagged(untagged, burst, count) : 0;
    if (burst->count < count)
        burst->count = receive_mixed(port, burst, burst->count, count);
    queue->frames_received += count;
    return count;
}

/*
 * This yields instead of spinning, because a machine whose NIC has so few queues may also have workers that
 * share a CPU.
 */
static inline void lock_sends(const struct ethernet_queue *queue)
{
    while (unlikely(queue->send_lock) && !rte_spinlock_trylock(queue->send_lock))
        sched_yield();
}

static inline void unlock_sends(const struct ethernet_queue *queue)
{
    if (unlikely(queue->send_lock))
        rte_spinlock_unlock(queue->send_lock);
}

/* Returns how many frames the NIC did not take. */
static inline unsigned send_to_nic(struct ethernet_queue *queue)
{
    const unsigned sent =
        rte_eth_tx_burst(queue->port_id, queue->number, queue->backlog, queue->backlog_count);
    const unsigned left = queue->backlog_count - sent;

    if (unlikely(left > 0))
        memmove(queue->backlog, queue->backlog + sent, left * sizeof(struct rte_mbuf *));
    return left;
}

/* Returns whether the NIC took the whole backlog. */
static bool send_backlog(struct ethernet_queue *queue)
{
    lock_sends(queue);
    const unsigned left = queue->balance ? balance_send(queue->balance, &queue->port->bond, queue->port_id,
                                                        queue->number, queue->backlog, queue->backlog_count)
                                         : send_to_nic(queue);
    unlock_sends(queue);

    queue->frames_sent += queue->backlog_count - left;
    queue->backlog_count = left;
    return left == 0;
}

void ethernet_tend_lacp(struct ethernet_queue *queue)
{
    lock_sends(queue);
    rte_eth_tx_burst(queue->port_id, queue->number, queue->backlog, 0);
    unlock_sends(queue);
}

void ethernet_flush(struct ethernet_queue *queue)
{
    queue->flush_count++;
    while (send_backlog(queue) && unlikely(queue->waiting.count > 0))
        while (queue->waiting.count > 0 && queue->backlog_count < ETHERNET_BACKLOG_MAX / 2)
            queue->backlog[queue->backlog_count++] = fair_queue_take(&queue->waiting);
    queue->backlog_limit = queue->backlog_count > 0 ? 0 : ETHERNET_BACKLOG_MAX;
}

static void insert_tag(struct rte_mbuf *frame, const struct link *link)
{
    const uint8_t *priorities = link->priorities;

    packet_skip(frame, -RTE_VLAN_HLEN);

    uint8_t *start = packet_data(frame);
    move_macs(start + RTE_VLAN_HLEN, -RTE_VLAN_HLEN);
    ((struct rte_ether_hdr *)start)->ether_type = RTE_BE16(RTE_ETHER_TYPE_VLAN);
    ((struct rte_vlan_hdr *)(start + RTE_ETHER_HDR_LEN))->vlan_tci = rte_cpu_to_be_16(link->vlan);

    uint8_t *payload = start + RTE_ETHER_HDR_LEN + RTE_VLAN_HLEN;
    if (unlikely(priorities) && ethertype_is_ip(((rte_be16_t *)payload)[-1]))
        ethernet_set_priority(payload, priorities);
}

static __rte_noinline void drop_unsent(const struct link *link, struct rte_mbuf *frame,
                                       enum drop_reason reason)
{
    drop_buffer(frame, reason, DROPPED_FRAME(frame, .link = link, .is_leaving = true));
}

bool ethernet_send_framed(const struct link *link, struct rte_mbuf *packet)
{
    struct ethernet_queue *queue = ethernet_own_queue(link);
    uint32_t length = packet->pkt_len;

    packet_skip(packet, -RTE_ETHER_HDR_LEN);
    if (link->vlan)
        insert_tag(packet, link);
    if (ethernet_make_room(queue, 1)) {
        queue->backlog[queue->backlog_count++] = packet;
    } else if (!fair_queue_add(&queue->waiting, packet, link)) {
        drop_unsent(link, packet, DROP_ethernet_queue_full);
        return false;
    }
    counters.links[link->number].tx_packets++;
    counters.links[link->number].tx_bytes += length;
    return true;
}

void ethernet_drop_backlog(struct ethernet_queue *queue)
{
    while (queue->backlog_count + queue->waiting.count > 0) {
        struct rte_mbuf *frame = queue->backlog_count > 0 ? queue->backlog[--queue->backlog_count]
                                                          : fair_queue_take(&queue->waiting);
        const struct link *link = queue->port->by_vlan[is_tagged(frame) ? strip_tag(frame) : 0];

        if (link) {
            counters.links[link->number].tx_packets--;
            counters.links[link->number].tx_bytes -= frame->pkt_len - RTE_ETHER_HDR_LEN;
        }
        drop_unsent(link, frame, DROP_link_down);
    }
    queue->flush_count++;
    queue->backlog_limit = ETHERNET_BACKLOG_MAX;
}

/*
 * Packets and the buffers that hold them.
 *
 * Between receiving and sending, a packet's data begins at its IP or ARP header. The link header that it
 * arrived with is still in the headroom.
 *
 * A packet lies in one 9 kB "head" buffer, or fills a head and continues in one 56 kB "tail" buffer. So its
 * headers are always contiguous, and a send needs at most two scatter entries. A piece of a cut or fragmented
 * packet may instead have a "slice" of the original for its tail, on its way into a send queue.
 *
 * A function that is given a packet owns it from then on, unless it takes it as const or says otherwise.
 */
#pragma once

#include <rte_ether.h>
#include <rte_mbuf.h>

#include "base/limits.h"
#include "packet/pools.h"

enum {
    /* The IP header lands at this offset, whether the packet came from Ethernet or from InfiniBand. */
    PACKET_OFFSET = RTE_PKTMBUF_HEADROOM + RTE_ETHER_HDR_LEN,
    HEAD_CAPACITY = HEAD_ROOM - RTE_ETHER_HDR_LEN,
};

/* The mbuf's `port` field holds the number of the packet's link, and these flags. */
enum {
    PACKET_LINK_MASK = LINK_MAX - 1,
    PACKET_FROM_TWIN = 0x200, /* Linux sent it, and chose the link and the MAC. */
    PACKET_OWN_ERROR = 0x400, /* It is our ICMP error about a packet from that link. */
    PACKET_MULTICAST = 0x800, /* It was sent to a link-layer multicast or broadcast address. */
    PACKET_WAS_HELD = 0x1000,
    /* It is multicast or broadcast, and may leave only by the `egress_link` in its private area. */
    PACKET_HAS_EGRESS = 0x2000,
    PACKET_OFFLOADED = 0x4000, /* Its flow is offloaded, and NAT has already been applied. */
    PACKET_FOR_TWIN = 0x8000,  /* The dataplane made it for Linux, so it has no link header. */
};

static_assert((int)LINK_MAX == PACKET_FROM_TWIN, "the flags lie just above the link's number");

/* This flag is in `ol_flags`. The packet's tail is shared, and its own part begins at `hash.usr`. */
#define PACKET_HAS_SLICE RTE_MBUF_F_FIRST_FREE

static inline void *packet_data(const struct rte_mbuf *packet)
{
    return rte_pktmbuf_mtod(packet, void *);
}

/* Returns where the data of a two-buffer packet continues. */
static inline uint8_t *packet_tail(const struct rte_mbuf *packet)
{
    return (uint8_t *)packet_data(packet->next) +
           (packet->ol_flags & PACKET_HAS_SLICE ? packet->hash.usr : 0);
}

static inline uint32_t packet_tail_length(const struct rte_mbuf *packet)
{
    return packet->pkt_len - packet->data_len;
}

static inline unsigned packet_link_number(const struct rte_mbuf *packet)
{
    return packet->port & PACKET_LINK_MASK;
}

static inline bool packet_is_forwarded(const struct rte_mbuf *packet)
{
    return !(packet->port & (PACKET_FROM_TWIN | PACKET_OWN_ERROR));
}

/* Returns whether the packet is being forwarded and has not been rewritten as part of an offloaded flow. */
static inline bool packet_is_as_received(const struct rte_mbuf *packet)
{
    return !(packet->port & (PACKET_FROM_TWIN | PACKET_OWN_ERROR | PACKET_OFFLOADED));
}

/* This is valid only for packets from an Ethernet port or a twin. */
static inline struct rte_ether_hdr *packet_ethernet_header(const struct rte_mbuf *packet)
{
    return (struct rte_ether_hdr *)packet_data(packet) - 1;
}

/* Moves the packet's start forward over a link header, or back if `size` is negative. */
static inline void packet_skip(struct rte_mbuf *packet, int size)
{
    packet->data_off += size;
    packet->data_len -= size;
    packet->pkt_len -= size;
}

/* Returns an empty packet with that `port` field, or NULL if no buffer is free. */
struct rte_mbuf *packet_create(uint16_t port);

/* Both leave the packet with the caller. They return false if it needed a tail and none was free. */
bool packet_append(struct rte_mbuf *packet, const void *data, uint32_t length);
bool packet_append_from(struct rte_mbuf *packet, const struct rte_mbuf *source, uint32_t offset,
                        uint32_t length);

/*
 * Appends part of `source` by reference instead of copying it. `source` must be a single buffer. The caller
 * still owns both packets.
 */
void packet_append_slice(struct rte_mbuf *packet, struct rte_mbuf *source, uint32_t offset, uint32_t length);

/*
 * Copies the data and the `port` field, but not the link header. If no buffer is free, it counts a drop and
 * returns NULL.
 */
struct rte_mbuf *packet_copy(const struct rte_mbuf *packet);

/* Copies a NIC's chain of buffers into a head and a tail. Returns NULL if it had to drop the packet. */
struct rte_mbuf *packet_compact(struct rte_mbuf *chain);

/* The packet stays with the caller. */
void packet_truncate(struct rte_mbuf *packet, uint32_t length);

/* Sums the packet from `offset` to its end, for a checksum. `offset` must lie in the head. */
uint16_t packet_sum_from(const struct rte_mbuf *packet, uint32_t offset);

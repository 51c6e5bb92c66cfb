/*
 * Packets and their buffers.
 *
 * Between receiving and sending, a packet's data begins at its IP or ARP header, with the link header
 * it came with still in the headroom. It lies in one head buffer, or fills a head and goes on in one
 * tail. So headers are always contiguous, and a send needs two scatter entries at most.
 * A piece of a larger packet may, on its way into a send queue, have a slice of that packet for a tail.
 *
 * A function that is given a packet owns it from then on, unless it takes it as const or says otherwise.
 */
#pragma once

#include <rte_ether.h>
#include <rte_mbuf.h>

#include "base/limits.h"

enum {
    HEAD_ROOM = 9344, /* the largest Ethernet frame, in the 128-byte steps that NICs count in */
    TAIL_ROOM = 57344,
    PACKET_PRIVATE_SIZE = RTE_CACHE_LINE_SIZE,
    /* Where the IP header lands, whichever medium it came by. */
    PACKET_OFFSET = RTE_PKTMBUF_HEADROOM + RTE_ETHER_HDR_LEN,
    HEAD_CAPACITY = HEAD_ROOM - RTE_ETHER_HDR_LEN,
};

/* The mbuf's `port` holds the number of the packet's link, and these. */
enum {
    PACKET_LINK_MASK = 0xff,
    PACKET_FROM_TWIN = 0x100, /* Linux sent it, and chose the link and the MAC */
    PACKET_OWN_ERROR = 0x200, /* our ICMP error about a packet from that link */
    PACKET_MULTICAST = 0x400, /* it was sent to a link-layer group */
    PACKET_WAS_HELD = 0x800,
    PACKET_HAS_EGRESS =
        0x1000,                /* a group's packet, or a copy, for the one link that its private area names */
    PACKET_HAS_SLICE = 0x2000, /* its tail is shared, and its own part begins at `hash.usr` */
    PACKET_OFFLOADED = 0x4000, /* Linux has accepted its flow, and it has been rewritten as Linux would */
    PACKET_FOR_TWIN = 0x8000,  /* made here for Linux, and without a link header */
};

/* Both pools lie in one stretch of memory, so that an adapter needs one key for all of it. */
struct pools {
    struct rte_mempool *heads, *tails;
    void *memory;
    size_t size;
};

extern struct pools pools;

int pools_create(unsigned head_count);

static inline void *packet_data(const struct rte_mbuf *packet)
{
    return rte_pktmbuf_mtod(packet, void *);
}

/* Where a packet of two buffers goes on. */
static inline uint8_t *packet_tail(const struct rte_mbuf *packet)
{
    return (uint8_t *)packet_data(packet->next) + (packet->port & PACKET_HAS_SLICE ? packet->hash.usr : 0);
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

/* Whether it is forwarded, and still has the addresses that it came with. */
static inline bool packet_is_as_received(const struct rte_mbuf *packet)
{
    return !(packet->port & (PACKET_FROM_TWIN | PACKET_OWN_ERROR | PACKET_OFFLOADED));
}

/* For packets from an Ethernet port or a twin. */
static inline struct rte_ether_hdr *packet_ethernet_header(const struct rte_mbuf *packet)
{
    return (struct rte_ether_hdr *)packet_data(packet) - 1;
}

/* Moves the start forward over a link header, or with a negative size back. */
static inline void packet_skip(struct rte_mbuf *packet, int size)
{
    packet->data_off += size;
    packet->data_len -= size;
    packet->pkt_len -= size;
}

/* An empty packet with that `port`, or NULL. */
struct rte_mbuf *packet_create(uint16_t port);

/* These leave the packet with the caller, and return false if it needed a tail and none was free. */
bool packet_append(struct rte_mbuf *packet, const void *data, uint32_t length);
bool packet_append_from(struct rte_mbuf *packet, const struct rte_mbuf *source, uint32_t offset,
                        uint32_t length);

/* Without a copy: the packet keeps `source`, which is one buffer, alive. Both stay with the caller. */
void packet_append_slice(struct rte_mbuf *packet, struct rte_mbuf *source, uint32_t offset, uint32_t length);

/* With the same `port`, but no link header. NULL if there was no buffer, which has been counted. */
struct rte_mbuf *packet_copy(const struct rte_mbuf *packet);

/* Turns a NIC's chain into a head and a tail. NULL: it had to be dropped. */
struct rte_mbuf *packet_compact(struct rte_mbuf *chain);

/* Leaves the packet with the caller. */
void packet_truncate(struct rte_mbuf *packet, uint32_t length);

/* The checksum sum of all that follows `offset`, which lies in the head. */
uint16_t packet_sum_from(const struct rte_mbuf *packet, uint32_t offset);

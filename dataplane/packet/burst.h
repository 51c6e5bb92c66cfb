/*
 * A burst is the packets that one poll of a port has returned.
 *
 * The fast path saves time by leaving the mbufs alone. It keeps each packet's length, link and EtherType in
 * the burst's metadata, and fills in an mbuf only when other code needs to read it.
 */
#pragma once

#include <emmintrin.h>

#include "base/address.h"
#include "packet/packet.h"

/*
 * This value in `metadata.length` means that the mbuf is filled in and must be consulted, because the packet
 * is not where or what the fast path expects.
 */
enum { SEE_MBUF = 0 };

struct metadata {
    uint16_t length, port;
    rte_be16_t type;
    uint16_t l3_offset; /* The IP header lies this far beyond PACKET_OFFSET, because of a VLAN tag. */
};

struct burst {
    unsigned count;
    /* Unless its length is SEE_MBUF, each packet lies in one head buffer. */
    struct rte_mbuf *packets[BURST_MAX];
    struct metadata metadata[BURST_MAX];
};

enum { HEAD_IP_OFFSET = sizeof(struct rte_mbuf) + PACKET_PRIVATE_SIZE + PACKET_OFFSET };

/* All head buffers have the same layout, so this finds the IP header without reading the mbuf. */
static inline uint8_t *head_ip_header(const struct rte_mbuf *head)
{
    return (uint8_t *)head + HEAD_IP_OFFSET;
}

/*
 * Fills in the mbuf of a single-buffer packet. Like DPDK's vector drivers it uses only two stores, because
 * the number of stores limits the packet rate.
 */
static inline void head_fill_mbuf(struct rte_mbuf *head, uint16_t offset, uint16_t port, uint16_t length)
{
    static_assert(offsetof(struct rte_mbuf, ol_flags) == offsetof(struct rte_mbuf, data_off) + 8,
                  "mbuf layout");
    static_assert(offsetof(struct rte_mbuf, data_len) == offsetof(struct rte_mbuf, packet_type) + 8,
                  "mbuf layout");

    /*
     * The first store sets data_off, refcnt, nb_segs, port and ol_flags. The second sets packet_type,
     * pkt_len, data_len and the hash.
     */
    *(__m128i *)&head->rearm_data = _mm_setr_epi16((short)offset, 1, 1, (short)port, 0, 0, 0, 0);
    *(__m128i *)&head->rx_descriptor_fields1 =
        _mm_shuffle_epi32(_mm_cvtsi32_si128(length), _MM_SHUFFLE(1, 0, 0, 1));
}

static inline void burst_set_metadata(struct burst *burst, size_t place, uint16_t port, uint64_t length,
                                      rte_be16_t type, uint16_t l3_offset)
{
    *(any_uint64 *)&burst->metadata[place] =
        length + ((uint64_t)port << 16) + ((uint64_t)type << 32) + ((uint64_t)l3_offset << 48);
}

static inline void burst_set(struct burst *burst, unsigned place, struct rte_mbuf *packet, uint16_t port,
                             uint16_t length, rte_be16_t type)
{
    burst->packets[place] = packet;
    burst_set_metadata(burst, place, port, length, type, 0);
}

/* Puts a packet into the burst, and takes its metadata from its mbuf, which must be filled in. */
static inline void burst_set_from_mbuf(struct burst *burst, unsigned place, struct rte_mbuf *packet,
                                       rte_be16_t type)
{
    const uint16_t l3_offset = packet->data_off - PACKET_OFFSET;
    const bool is_usual = packet->nb_segs == 1 && l3_offset <= RTE_VLAN_HLEN;

    burst->packets[place] = packet;
    burst_set_metadata(burst, place, packet->port, is_usual ? packet->data_len : SEE_MBUF, type,
                       is_usual ? l3_offset : 0);
}

/* Fills in the packet's mbuf if that has not been done yet, and returns it. */
static inline struct rte_mbuf *burst_packet(const struct burst *burst, unsigned place)
{
    const struct metadata *metadata = &burst->metadata[place];

    if (metadata->length != SEE_MBUF)
        head_fill_mbuf(burst->packets[place], PACKET_OFFSET + metadata->l3_offset, metadata->port,
                       metadata->length);
    return burst->packets[place];
}

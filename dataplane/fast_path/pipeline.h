/*
 * What the stages of the fast path know about a burst. Each stage runs over all packets before the next
 * begins, which keeps its loop short and lets its cache misses overlap. forward.c lists the stages.
 */
#pragma once

#include "ip/adjacency.h"

/* Bit N stands for the packet at place N of the burst. */
typedef uint64_t packet_set;
static_assert(BURST_MAX == 64, "a packet_set holds a burst");

#define PACKET_FOREACH(place, set) \
    for (size_t left_ = (set), (place); left_ && ((place) = first_packet(left_), true); left_ &= left_ - 1)

/*
 * The set must not be empty. With __builtin_ctzl(), GCC would spend a second instruction on widening the
 * result. A CPU that lacks tzcnt runs it as bsf, which gives the same.
 */
static inline size_t first_packet(size_t set)
{
    size_t place;

    __asm__("tzcnt %1, %0" : "=r"(place) : "r"(set) : "cc");
    return place;
}

static inline packet_set packet_bit(size_t place)
{
    return (packet_set)1 << place;
}

/* Returns all places before the set's first packet. For an empty set, those are all. */
static inline packet_set packets_before_first(packet_set set)
{
    return (set - 1) & ~set;
}

/* The burst must not be empty. */
static inline packet_set all_packets(const struct burst *burst)
{
    return UINT64_MAX >> (BURST_MAX - burst->count);
}

struct __rte_cache_aligned pipeline {
    /* The check fills in these four. The last three are valid only for eligible and multicast packets. */
    uint8_t *ips[BURST_MAX];
    uint32_t lengths[BURST_MAX];   /* This is the IP packet's own length, without padding. */
    uint32_t ttl_words[BURST_MAX]; /* This is what ttl_word_of() must hold when the packet leaves. */
    uint32_t hosts[BURST_MAX];     /* This is the host_word() of the destination, after NAT. */

    uint32_t vrfs[BURST_MAX]; /* This is the VRF's number. */
    uint32_t hops[BURST_MAX]; /* This is what the route look-up returned. */
    const struct adjacency *adjacencies[BURST_MAX];
    uint16_t outputs[BURST_MAX];

    struct burst *burst;
    /*
     * A packet is eligible while it is valid, and seems to need only a lower TTL and a new link header. Each
     * stage may take packets out of this set, and they then take the slow path.
     */
    packet_set eligible;
    packet_set multicast;       /* These are not eligible, but would be if they were unicast. None is TCP. */
    packet_set ipv6, tcp, syns; /* These say nothing about packets that were in neither set above. */
    packet_set offloaded;       /* NAT has been applied to these. */
    packet_set on_link;         /* The bulk look-up took these for packets to hosts, and not to routers. */
    packet_set detoured;
    /* These are the first packet and those from other links than its own, so they show every link of the
     * burst. */
    packet_set link_samples;
    const struct vrf *vrf;            /* This is NULL if the packets are in different VRFs. */
    bool is_behind_routers[LINK_MAX]; /* The last burst that began with this link went to routers, not to
                                         hosts. */

    struct adjacency group_adjacencies[BURST_MAX]; /* Multicast's are not cached, but made for each packet. */
};

static inline const struct link *pipeline_link(const struct pipeline *pipeline, size_t place)
{
    return &links[pipeline->burst->metadata[place].port & PACKET_LINK_MASK];
}

/* Fills in the packet's mbuf for code outside the fast path, and returns it. */
static inline struct rte_mbuf *pipeline_packet(const struct pipeline *pipeline, size_t place)
{
    struct rte_mbuf *packet = burst_packet(pipeline->burst, place);

    if (pipeline->offloaded & packet_bit(place))
        packet->port |= PACKET_OFFLOADED;
    return packet;
}

static inline packet_set with_output(const struct pipeline *pipeline, uint16_t output)
{
    const __m128i *outputs = (const __m128i *)pipeline->outputs, wanted = _mm_set1_epi16((short)output);
    packet_set packets = 0;

    for (size_t i = 0; i < BURST_MAX / sizeof(wanted); i++)
        packets |= (packet_set)_mm_movemask_epi8(_mm_packs_epi16(_mm_cmpeq_epi16(outputs[2 * i], wanted),
                                                                 _mm_cmpeq_epi16(outputs[2 * i + 1], wanted)))
                   << sizeof(wanted) * i;
    return packets;
}

/* Returns the 32 bits of an IP header that hold its TTL, and in IPv4 also its checksum. */
static inline any_uint32 *ttl_word_of(uint8_t *ip, bool is_ipv6)
{
    return (any_uint32 *)(ip + (is_ipv6 ? 4 : 8));
}

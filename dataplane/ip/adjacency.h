/*
 * An adjacency caches how a worker last sent to a next hop, or to a destination on a link. The slow path
 * writes it, and the fast path then reads one cache line instead of the next hop, neighbour, peer and
 * connection. Each worker has its own, and any change of the tables invalidates them all.
 */
#pragma once

#include "ip/egress.h"

enum { DESTINATION_ADJACENCIES = 65536 };

enum adjacency_kind {
    ADJACENCY_ETHERNET,
    ADJACENCY_INFINIBAND,
    ADJACENCY_OTHER_WORKER,
    ADJACENCY_BY_DESTINATION
};

struct __rte_cache_aligned adjacency {
    union address destination; /* This and `hop` are the key in `by_destination`. */
    uint32_t generation;
    uint16_t hop;
    uint16_t mtu;
    uint8_t kind;
    link_set bridged_from; /* Packets from these links are bridged, and keep their TTL. */
    union {
        struct {
            const struct link *link;
            struct ethernet_queue *queue;
            struct rte_ether_addr macs[2]; /* These are the destination and the source. */
        } ethernet;
        struct {
            struct send_queue *queue;
            struct datagram_target target;
            const struct peer *peer;
        } infiniband;
        unsigned worker;
    };
};

struct adjacencies {
    struct adjacency by_hop[NEXT_HOP_MAX];
    struct adjacency by_destination[DESTINATION_ADJACENCIES];
};

extern _Thread_local struct adjacencies *adjacencies;

int adjacencies_init(void);

/* Hosts within one /16 never collide. Hosts that do collide only take the slow path more often. */
static inline struct adjacency *adjacency_by_destination(unsigned hop, union address destination)
{
    return &adjacencies->by_destination[(rte_be_to_cpu_32(destination.words[3]) + hop * 0x9e37) %
                                        DESTINATION_ADJACENCIES];
}

static inline void adjacency_prefetch(unsigned hop, union address destination)
{
    if (adjacencies->by_hop[hop].kind == ADJACENCY_BY_DESTINATION)
        rte_prefetch0(adjacency_by_destination(hop, destination));
}

/* The caller must have read `generation` before it looked up the egress. */
void adjacency_remember(const struct next_hop *hop, union address destination, const struct egress *egress,
                        uint32_t generation);

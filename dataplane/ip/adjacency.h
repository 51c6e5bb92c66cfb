/*
 * A worker's memory of how it last sent by a next hop, or to a destination on a link: one cache line in the
 * place of next hop, neighbour, peer and connection. Any change of the tables voids them all.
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
    union address destination; /* with `hop`, the key of a shortcut by destination */
    uint32_t generation;
    uint16_t hop;
    uint16_t mtu;
    uint8_t kind;
    link_set bridged_from; /* the links whose packets leave by it without a hop counted */
    union {
        struct {
            const struct link *link;
            struct ethernet_queue *queue;
            struct rte_ether_addr macs[2]; /* destination and source */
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

/* Hosts of one subnet never share a place, and any that do only take the long way more often. */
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

/* `generation` was read before the exit was looked up. */
void adjacency_remember(const struct next_hop *hop, union address destination, const struct egress *egress,
                        uint32_t generation);

/*
 * A worker's memory of how it last sent by a next hop, or to a destination on a link: one cache line in the
 * place of next hop, neighbour, peer and connection. Any change of the tables voids them all.
 */
#pragma once

#include "ip/egress.h"

enum { DESTINATION_SHORTCUTS = 65536 };

enum shortcut_kind { SHORTCUT_ETHERNET, SHORTCUT_INFINIBAND, SHORTCUT_OTHER_WORKER, SHORTCUT_BY_DESTINATION };

struct __rte_cache_aligned shortcut {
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

struct shortcuts {
    struct shortcut by_hop[NEXT_HOP_MAX];
    struct shortcut by_destination[DESTINATION_SHORTCUTS];
};

extern _Thread_local struct shortcuts *shortcuts;

int shortcuts_init(void);

/* Hosts of one subnet never share a place, and any that do only take the long way more often. */
static inline struct shortcut *shortcut_by_destination(unsigned hop, union address destination)
{
    return &shortcuts->by_destination[(rte_be_to_cpu_32(destination.words[3]) + hop * 0x9e37) %
                                      DESTINATION_SHORTCUTS];
}

static inline void shortcut_prefetch(unsigned hop, union address destination)
{
    if (shortcuts->by_hop[hop].kind == SHORTCUT_BY_DESTINATION)
        rte_prefetch0(shortcut_by_destination(hop, destination));
}

/* `generation` was read before the exit was looked up. */
void shortcut_remember(const struct next_hop *hop, union address destination, const struct exit *exit,
                       uint32_t generation);

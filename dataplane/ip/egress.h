/*
 * An egress is what routing finds for a packet: the link, the MAC or the InfiniBand queue, and the MTU. The
 * slow path sends its IP packets through egress_send().
 */
#pragma once

#include "ethernet/frames.h"
#include "ipoib/transport.h"
#include "packet/headers.h"
#include "tables/neighbours.h"
#include "tables/routes.h"

/* This is what the gateway knows about a packet's source or destination. */
struct endpoint {
    struct peer *peer; /* This is NULL on Ethernet. */
    struct peer_settings settings;
    uint32_t mtu;
    enum mss_mode mss;
    bool is_on_link; /* No router lies in between, so the path has no smaller MTU. */
};

struct egress {
    struct link *link;
    struct endpoint endpoint;
    struct rte_ether_addr mac; /* Only Ethernet uses this. */
    struct send_queue *queue;  /* Only InfiniBand uses this and `target`. */
    struct datagram_target target;
};

/* The endpoint's MTU is the smallest of those of the link, the route, the neighbour and the peer's mode. */
struct endpoint endpoint_through(const struct next_hop *hop, const struct neighbour *neighbour);

/*
 * Looks up the endpoint at `address`. If no neighbour on `link` leads to it, the MTU is only that of the link
 * and the route.
 */
struct endpoint endpoint_at(const struct link *link, union address address);

/* Returns the words that follow the link's name in a trace. */
const char *egress_mode_text(const struct egress *egress);

/* Sends an IP packet that already fits the MTU. Returns false if it was dropped. */
bool egress_send(const struct egress *egress, struct rte_mbuf *packet);

/* Only routed packets lose a hop. The gateway's own packets and those that cross a bridge do not. */
static inline bool must_decrement_ttl(const struct rte_mbuf *packet, const struct link *egress)
{
    return packet_is_forwarded(packet) && !are_siblings(packet_link(packet), egress);
}

/*
 * Call this once the packet is queued or cut, so that it counts either as forwarded or as dropped. Its pieces
 * may still be dropped later.
 */
static inline void count_forwarded(const struct rte_mbuf *packet)
{
    counters.events[EVENT_forwarded] += packet_is_forwarded(packet);
}

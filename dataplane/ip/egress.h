/* The way by which a packet leaves, once routing has found it. */
#pragma once

#include "ethernet/frames.h"
#include "ipoib/transport.h"
#include "packet/headers.h"
#include "tables/neighbours.h"
#include "tables/routes.h"

/* What we know of one end of a conversation. */
struct endpoint {
    struct peer *peer; /* NULL on Ethernet */
    uint32_t mtu;
    enum mss_mode mss;
    bool is_on_link; /* no router lies between us, so nothing narrower can */
};

struct egress {
    struct link *link;
    struct endpoint endpoint;
    struct rte_ether_addr mac; /* on Ethernet */
    struct send_queue *queue;  /* on InfiniBand */
    struct datagram_target target;
};

/* The least of the link's, the route's, the neighbour's and what the peer's mode can carry. */
static inline uint32_t neighbour_mtu(const struct next_hop *hop, const struct neighbour *neighbour)
{
    uint32_t mtu =
        RTE_MIN(RTE_MIN(hop->mtu, (uint32_t)neighbour_link(neighbour)->mtu), (uint32_t)neighbour->mtu);

    return neighbour->peer && neighbour->peer->path ? RTE_MIN(mtu, peer_mtu(neighbour->peer)) : mtu;
}

struct endpoint endpoint_through(const struct next_hop *hop, const struct neighbour *neighbour);

/* The end at `address`, if it is reached by `link`. Otherwise all that is known is the link's MTU. */
struct endpoint endpoint_at(const struct link *link, union address address);

/* For a trace: the words that follow the link's name. */
const char *egress_mode_text(const struct egress *egress);

/* For an IP packet that fits. Returns whether it was queued, or dropped. */
bool egress_send(const struct egress *egress, struct rte_mbuf *packet);

/* The TTL, the protocol and the checksum are one word. The checksum grows by what the TTL loses (RFC 1624).
 */
static inline void ipv4_decrement_ttl(struct rte_ipv4_hdr *ip)
{
    any_uint32 *word = (any_uint32 *)&ip->time_to_live;
    uint32_t changed = *word - 1 + 0x10000;

    /* Where it comes to 0xffff or wraps, the carry goes round. */
    *word = unlikely(*word >= 0xfffe0000) ? changed + 0x10000 : changed;
}

/* Whether the packet passes a router here, as opposed to coming from us or crossing a bridge. */
static inline bool must_decrement_ttl(const struct rte_mbuf *packet, const struct link *egress)
{
    return packet_is_forwarded(packet) && !(link_siblings(packet_link(packet)) & link_bit(egress));
}

/* Once it is queued or cut, so that each packet is either forwarded or dropped. Its pieces may still be
 * dropped. */
static inline void count_forwarded(const struct rte_mbuf *packet)
{
    counters.events[EVENT_forwarded] += packet_is_forwarded(packet);
}

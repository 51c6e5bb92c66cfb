/*
 * ARP and ND across a bridge. Each is passed on with the member's own link address put in, so the real host
 * answers or nobody does, and hosts send to us what is meant for the other side.
 */
#pragma once

#include "bridge/fdb.h"
#include "framing/resolution.h"

/* An Ethernet frame in memory of the caller's, which these functions rewrite as they go. */
struct frame {
    struct rte_ether_hdr *header;
    size_t size;
    const struct resolution *resolution; /* NULL unless it is ARP or ND */
};

/* As if from that member itself, if it is open. */
void relay_send(const struct link *member, struct frame frame);

/* For ARP or ND that a member has received. Returns whether it suggests that the neighbour `*doubted` has
 * moved. */
bool relay(const struct link *from, struct frame frame, union address *stale);

/* If the frame answers a question of our own, announces its sender on those of the members that lie across.
 */
void relay_introduce(const struct link *from, struct frame frame, link_set members);

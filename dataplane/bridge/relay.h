/*
 * Relays ARP and ND across a bridge, with the sender's link address replaced by the outgoing member's. So
 * only the real host ever answers, and hosts send to the gateway what is meant for the other side.
 */
#pragma once

#include "bridge/fdb.h"
#include "framing/resolution.h"

/* The caller owns the frame's memory, which these functions rewrite in place. */
struct frame {
    struct rte_ether_hdr *header;
    size_t size;
    const struct resolution *resolution; /* This is NULL unless the frame is ARP or ND. */
    bool
        is_news; /* If it is an announcement, hosts may have another link address than ours for its sender. */
};

/* Sends the frame with the member's own address as its source, if the member is open. */
void relay_send(const struct link *member, struct frame frame);

/*
 * Relays ARP or ND that a member has received. Returns true if it suggests that a neighbour has moved, whose
 * address is then in `*stale`.
 */
bool relay(const struct link *from, struct frame frame, union address *stale);

/*
 * If the frame replies to one of the gateway's own requests, this announces its sender on `members`, except
 * the one that it came from. `opening` tells one opening of members from the next.
 */
void relay_introduce(const struct link *from, struct frame frame, member_set members, uint64_t opening);

/*
 * A bridge joins several links, its members, behind one twin. This module passes frames between the members
 * and the twin, and opens or blocks members as the loop guard decides. It runs on the main thread, while the
 * workers forward the bridged IP packets.
 */
#pragma once

#include "bridge/loop_guard.h"

void bridge_init(const struct link *bridge);
const struct member_states *bridge_states(const struct link *bridge);
enum bridge_role bridge_role(const struct link *bridge);
void bridge_set_role(struct link *bridge, enum bridge_role role);

/*
 * Follows the members' carrier, opens or blocks them, and sends the loop probes that are due. Call it a few
 * times a second.
 */
void bridge_tick(struct link *bridge);

/*
 * Takes a member's packet that has its Ethernet header. Returns true if the caller should write it to the
 * twin, and false if it has been freed.
 */
bool bridge_receive(struct rte_mbuf *packet);

/* Sends a frame from the twin on the member that has its destination, or else on all that might. */
void bridge_send(const struct link *bridge, struct rte_ether_hdr *header, size_t size);

/* Returns the member that leads to a neighbour with that address and MAC, or NULL. */
const struct link *bridge_member_for(const struct link *bridge, union address address,
                                     const struct rte_ether_addr *mac);

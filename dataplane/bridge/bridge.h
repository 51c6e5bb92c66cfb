/* What lies between a bridge's members and its one twin. All on the main thread. */
#pragma once

#include "bridge/loop_guard.h"

void bridge_init(const struct link *bridge);
const struct member_states *bridge_states(const struct link *bridge);
enum bridge_role bridge_role(const struct link *bridge);
void bridge_set_role(struct link *bridge, enum bridge_role role);

/* Follows the members, sends the probes that are due, and opens or blocks. Call it a few times a second. */
void bridge_tick(struct link *bridge);

/* For a member's packet that has its Ethernet header. Returns whether it goes on to the twin. */
bool bridge_receive(struct rte_mbuf *packet);

/* A frame from the twin. */
void bridge_send(const struct link *bridge, struct rte_ether_hdr *header, size_t size);

/* The member by which a neighbour of that address and MAC is reached, or NULL. */
const struct link *bridge_member_for(const struct link *bridge, union address address,
                                     const struct rte_ether_addr *mac);

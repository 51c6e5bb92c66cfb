/*
 * Lets OSPF work on links whose neighbours have different MTUs.
 *
 * OSPF assumes one MTU per link, and routers that state different ones in their database descriptions never
 * become adjacent. The twin of an InfiniBand link or a bridge has the largest MTU that any neighbour could
 * have. So this module lowers the MTU that Linux's OSPF states, for each neighbour, much as an MSS is
 * clamped.
 *
 * Both functions run on the main thread. If the packet is IP, its header must have been checked.
 */
#pragma once

#include "packet/packet_list.h"

/*
 * Records the MTU that a neighbour states. The packet must have its Ethernet header, and stays with the
 * caller.
 */
void ospf_hear(const struct rte_mbuf *packet);

/* Takes a packet from Linux, and returns what to send: the packet, its fragments, or nothing. */
struct packet_list ospf_fit(struct rte_mbuf *packet);

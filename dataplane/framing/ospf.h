/*
 * OSPF takes a link to have one MTU, and routers that name different ones in their database descriptions
 * never become adjacent. The twin of an InfiniBand link or of a bridge has the largest MTU that any neighbour
 * could have, so what Linux's OSPF sends there is fitted to each, much as a SYN's MSS is.
 *
 * Both functions are for the main thread, and for packets that have a checked IP header if they are IP.
 */
#pragma once

#include "packet/packet_list.h"

/* For a packet on its way to Linux, with an Ethernet header before it. It stays with the caller. */
void ospf_hear(const struct rte_mbuf *packet);

/* For a packet from Linux. Returns what to send in its place: itself, its fragments, or nothing. */
struct packet_list ospf_fit(struct rte_mbuf *packet);

/*
 * The entry points of forwarding. Every packet that a worker receives comes here first, and takes the fast
 * path if it can.
 */
#pragma once

#include "packet/burst.h"

/*
 * Forwards a burst from any mix of links, and keeps each flow in order. `may_use_rss` allows software RSS,
 * and is set if no other worker polls the source.
 */
void forward_burst(struct burst *burst, bool may_use_rss);

/* Forwards packets that another worker has received, and that have met the rates of their arrival there. */
void forward_handed_over(struct burst *burst);

/*
 * Takes one packet through the slow path. Its IP header must have been checked, as it has for a held packet,
 * a frame from a twin, or an ICMP error of the gateway's.
 */
void forward_packet(struct rte_mbuf *packet);

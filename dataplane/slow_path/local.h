/*
 * The worker's part in the traffic between the links and Linux. Packets for Linux go into the punt queue, and
 * frames from a twin are sent on their link.
 */
#pragma once

#include "ip/egress.h"

/* Passes a checked IP packet to Linux, because it is for the gateway itself or for a group. */
void local_deliver(struct rte_mbuf *packet);

/* Punts a packet, which Linux will check against its rules and forward by `hop`. */
void local_punt(struct rte_mbuf *packet, const struct headers *headers, const struct next_hop *hop);
/* Passes a packet that is not IP to Linux, or drops it. */
void local_deliver_other(struct rte_mbuf *packet, rte_be16_t type);

/* Sends a frame from a twin to the MAC that Linux put in its Ethernet header. */
void local_send(struct rte_mbuf *packet);

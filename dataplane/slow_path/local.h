/* Packets between the links and Linux. */
#pragma once

#include "ip/egress.h"

/* A checked IP packet for the gateway itself, or for a group. */
void local_deliver(struct rte_mbuf *packet);

/* One that Linux is to judge, and to forward by that next hop. */
void local_punt(struct rte_mbuf *packet, const struct headers *headers, const struct next_hop *hop);
/* A packet that is not IP. */
void local_deliver_other(struct rte_mbuf *packet, rte_be16_t type);

/* A frame from a twin, whose Ethernet header says where Linux wants it to go. */
void local_send(struct rte_mbuf *packet);

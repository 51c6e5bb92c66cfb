/* Making a packet suit its neighbour's MTU: clamp, cut, merge, fragment or refuse. */
#pragma once

#include "ip/egress.h"

/* The exit must have room. Also counts the hop of a forwarded packet. */
void fit_and_send(struct rte_mbuf *packet, const struct egress *egress);

/* Completes the exit for its peer and does the same, unless the packet must wait. */
void fit_and_send_to_peer(struct rte_mbuf *packet, struct egress *egress);

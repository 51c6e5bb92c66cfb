/*
 * Fits a packet to its neighbour's MTU and sends it. This is the last step of the slow path.
 *
 * A SYN has its MSS clamped or translated (mss.c). A TCP segment that is too large is cut (cut.c), and small
 * ones of an MSS session are merged (merge.c). Any other packet that is too large is fragmented (fragment.c),
 * or refused with an ICMP error.
 */
#pragma once

#include "ip/egress.h"

/* An InfiniBand egress must have room in its queue. This also decrements a routed packet's TTL. */
void fit_and_send(struct rte_mbuf *packet, const struct egress *egress);

/*
 * Chooses the peer's queue and calls fit_and_send(). The packet may instead be held, or handed off to the
 * peer's worker.
 */
void fit_and_send_to_peer(struct rte_mbuf *packet, struct egress *egress);

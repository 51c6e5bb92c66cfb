/*
 * Merges consecutive TCP segments of an MSS session on their way to Ethernet. Linux calls this GRO. A segment
 * is appended only to a frame that is still waiting for the NIC, so merging adds no delay.
 */
#pragma once

#include "fit/mss_sessions.h"
#include "ip/egress.h"

/* Appends the segment to the session's previous one if both together fit `mtu`, or else sends it. */
void tcp_merge_or_send(struct rte_mbuf *packet, const struct headers *headers, struct mss_session *session,
                       uint32_t mtu, const struct egress *egress);

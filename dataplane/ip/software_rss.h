/*
 * UD has no RSS, nor has every NIC, so one worker receives all that comes by such a link. Forwarding a packet
 * costs it less than handing it on would. But flows that need cutting, merging or fragmenting go to the
 * others.
 */
#pragma once

#include "ip/egress.h"

/* This packet's flow is costly, so hand it on for a while. */
void software_rss_mark_costly(const struct rte_mbuf *packet, const struct egress *egress);

/* Whether any flow is being handed on. */
bool software_rss_is_active(void);

/* Takes the packet if its flow is. */
bool software_rss_handoff(struct rte_mbuf *packet);

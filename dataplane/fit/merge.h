/* Merging a flow's consecutive segments on their way to Ethernet, while they are still in the backlog. */
#pragma once

#include "fit/mss_sessions.h"
#include "ip/egress.h"

/* Appends the segment to the flow's last one if both together fit `mtu`. Otherwise sends it as it is. */
void tcp_merge_or_send(struct rte_mbuf *packet, const struct headers *headers, struct mss_session *session,
                       uint32_t mtu, const struct egress *egress);

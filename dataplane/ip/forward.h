/* Routing: check, route, neighbour, fit. */
#pragma once

#include "base/burst.h"

/* The packets come from links of one VRF. `may_spread`: no other worker polls their
 * link. */
void forward_burst(struct burst *burst, bool may_spread);

/* One packet that has been checked: a held one, a frame from a twin or an ICMP error of ours. */
void forward_packet(struct rte_mbuf *packet);

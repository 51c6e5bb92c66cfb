/* Routing: check, route, neighbour, fit. */
#pragma once

#include "base/packet.h"

/* Empties the burst. Its packets come from links of one VRF. */
void forward_burst(struct burst *burst);

/* One packet that has been checked: a held one, a frame from a twin or an ICMP error of ours. */
void forward_packet(struct rte_mbuf *packet);

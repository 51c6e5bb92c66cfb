/* Routing: check, route, neighbour, fit. */
#pragma once

#include "packet/burst.h"

/* The packets come from one link. `may_spread`: no other worker polls it. */
void forward_burst(struct burst *burst, bool may_use_rss);

/* The same for packets from any links, VLANs among them. Each link's stay in order. */
void forward_mixed_burst(struct burst *burst, bool may_use_rss);

/* One packet that has been checked: a held one, a frame from a twin or an ICMP error of ours. */
void forward_packet(struct rte_mbuf *packet);

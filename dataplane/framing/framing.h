/* Between a link's packets and the Ethernet frames that Linux and bridges deal in. On the main thread. */
#pragma once

#include "tables/links.h"

/* Sees that a packet from a worker has an Ethernet header. Returns whether it goes on; otherwise it was
 * dropped. */
bool frame_receive(struct rte_mbuf *packet);

/* Has the link's poller send a copy. */
void frame_send(const struct link *link, const struct rte_ether_hdr *frame, size_t size);

/* For a packet that has its Ethernet header, and has been checked if it is IP: whether it is IGMP or MLD. */
bool packet_is_membership(const struct rte_mbuf *packet);

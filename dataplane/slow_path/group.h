/* Sending a multicast or broadcast packet on one link. On InfiniBand, `headers` is NULL for ARP. */
#pragma once

#include "ip/egress.h"

/* On InfiniBand it waits while the group is being joined, and behind earlier ones that wait. */
void group_send(struct rte_mbuf *packet, struct link *link, const struct headers *headers);

/* For a forwarded packet that was held. */
void group_resume(struct rte_mbuf *packet);

/* Over UD, where the queue has room. */
void datagram_send(struct rte_mbuf *packet, struct link *link, uint32_t mtu, struct datagram_target target,
                   const struct headers *headers);

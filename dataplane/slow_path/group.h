/*
 * Sends a multicast or broadcast packet on one link. On InfiniBand the packet may be ARP, and `headers` is
 * then NULL.
 */
#pragma once

#include "ip/egress.h"

/* On InfiniBand the packet is held while its group is being joined, or while earlier ones are held. */
void group_send(struct rte_mbuf *packet, struct link *link, const struct headers *headers);

/* Sends a forwarded packet again after it was held. */
void group_resume(struct rte_mbuf *packet);

/* Sends over UD. The caller must have checked that the queue has room. */
void datagram_send(struct rte_mbuf *packet, struct link *link, uint32_t mtu, struct datagram_target target,
                   const struct headers *headers);

/* Cuts a TCP segment that is too large into valid smaller ones. Linux calls this GSO. */
#pragma once

#include "ip/egress.h"
#include "packet/packet_list.h"

/* Returns whether the segment can be cut to `mtu` without changing its meaning. */
bool tcp_can_cut(const struct rte_mbuf *packet, const struct headers *headers, uint32_t mtu);

/* Cuts the segment to `mtu`, sends the pieces and frees it. */
void tcp_cut(struct rte_mbuf *packet, const struct headers *headers, uint32_t mtu,
             const struct egress *egress);

/* Returns the sum over a segment and its pseudo-header, given the sum of its payload. */
uint16_t tcp_sum(const void *ip, const struct rte_tcp_hdr *tcp, uint32_t payload_size, uint64_t payload_sum);
/*
 * Cuts like tcp_cut(), but returns the pieces instead of sending them. The packet stays with the caller. If
 * the list is empty, the packet has been dropped.
 */
struct packet_list tcp_pieces(struct rte_mbuf *packet, const struct headers *headers, uint32_t mtu,
                              const struct egress *egress);

/* Cutting a TCP segment that is too large into valid smaller ones. */
#pragma once

#include "ip/egress.h"
#include "packet/packet_list.h"

/* Whether the segment can be cut to `mtu` without changing its meaning. */
bool tcp_can_cut(const struct rte_mbuf *packet, const struct headers *headers, uint32_t mtu);

void tcp_cut(struct rte_mbuf *packet, const struct headers *headers, uint32_t mtu,
             const struct egress *egress);

/* The checksum sum of a segment, given that of its payload. */
uint16_t tcp_sum(const void *ip, const struct rte_tcp_hdr *tcp, uint32_t payload_size, uint64_t payload_sum);
/* Its first half. The packet stays with the caller, unless there are no pieces: then it has been dropped. */
struct packet_list tcp_pieces(struct rte_mbuf *packet, const struct headers *headers, uint32_t mtu,
                              const struct egress *egress);

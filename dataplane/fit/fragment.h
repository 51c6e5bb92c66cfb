/* Fragments IPv4 packets that are too large for their neighbour (RFC 791). */
#pragma once

#include "ip/egress.h"

bool ipv4_can_fragment(const struct rte_mbuf *packet, const struct headers *headers, uint32_t mtu);
void ipv4_fragment(struct rte_mbuf *packet, const struct headers *headers, uint32_t mtu,
                   const struct egress *egress);

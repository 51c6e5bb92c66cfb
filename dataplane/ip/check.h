/* The checks that a router makes on an IP header (RFC 1812 section 5.2.2, RFC 8200). */
#pragma once

#include "packet/packet.h"

/* Trims any padding and returns true, or drops the packet and returns false. `type` must be IPv4 or IPv6. */
bool ip_check(struct rte_mbuf *packet, rte_be16_t type);

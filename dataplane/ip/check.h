/* A router's checks of the IP header (RFC 1812 section 5.2.2, RFC 8200). */
#pragma once

#include "packet/packet.h"

/* Returns whether the packet goes on, less any padding. Otherwise it has been dropped. `type` is IP. */
bool ip_check(struct rte_mbuf *packet, rte_be16_t type);

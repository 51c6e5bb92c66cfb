/* The long way of traffic under NAT or a firewall: to Linux, unless its flow has been offloaded. */
#pragma once

#include "ip/egress.h"

/* Whether Linux must judge a packet that would leave by that link. */
bool must_punt(const struct rte_mbuf *packet, const struct headers *headers, const struct link *to);

/*
 * If its flow is offloaded, rewrites and flags the packet, and brings `headers` up to date. Returns whether
 * the packet goes on; otherwise it is held. `generation` was read before any look-up.
 */
bool apply_offload(struct rte_mbuf *packet, struct headers *headers, uint32_t generation);

/* Chooses one of a multipath route's next hops for each flow (ECMP), and avoids dead ones. */
#pragma once

#include "packet/headers.h"
#include "tables/next_hops.h"

/*
 * Returns the next hop for the flow of a packet of `size` contiguous bytes. If `link` is given, only next
 * hops on it are considered, and there must be one. `is_detour` is set if a live next hop replaces the flow's
 * usual one.
 */
const struct next_hop *multipath_choose(const struct next_hop *multipath, const struct link *link,
                                        const struct headers *headers, uint32_t size, bool *is_detour);

/*
 * Call this for a packet whose egress link Linux will choose. Linux hashes the IPv6 flow label, which differs
 * between the two directions. Unless it is cleared, an ICMP error would not follow the flow that it quotes.
 */
void multipath_clear_flow_label(const struct headers *headers, uint32_t size);

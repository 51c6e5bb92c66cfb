/* Choosing among the next hops of a multipath route. */
#pragma once

#include "packet/headers.h"
#include "tables/next_hops.h"

/*
 * The live member for the flow of a packet of `size` contiguous bytes. With `link`, which some member must
 * leave by, only those count. `is_detour` tells whether the flow's own member was dead.
 */
const struct next_hop *multipath_choose(const struct next_hop *multipath, const struct link *link,
                                        const struct headers *headers, uint32_t size, bool *is_detour);

/*
 * For a packet whose link Linux will choose. Linux hashes IPv6 flow labels, and each direction has its own,
 * so without this an ICMP error would not follow the flow that it quotes.
 */
void multipath_clear_flow_label(const struct headers *headers, uint32_t size);

/* Which of a route's several next hops a packet takes. */
#pragma once

#include "base/headers.h"
#include "tables/next_hops.h"

/*
 * For a ROUTE_MULTIPATH, and a packet of `size` contiguous bytes. A flow keeps its hop for as long as that
 * one lives, whatever becomes of the others. `is_detour` says whether its first choice was dead.
 */
const struct next_hop *multipath_choose(const struct next_hop *shared, const struct headers *headers,
                                        uint32_t size, bool *is_detour);

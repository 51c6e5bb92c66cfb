/* The bulk look-up, which finds the adjacencies of a whole burst if they lie in their usual places. */
#pragma once

#include "fast_path/pipeline.h"

/*
 * Fills in `adjacencies`, `outputs` and `on_link` for every packet, eligible or not, and returns the packets
 * that have an output. One without has no adjacency there, or is too large for it. Of an IPv6 host, only
 * host_word() is compared.
 *
 * With `has_routes`, it goes by `hops`. Otherwise it looks for host routes, and fills in `hops` from them.
 */
typedef packet_set adjacency_match(struct pipeline *pipeline, const struct adjacencies *table,
                                   bool has_routes);

adjacency_match match_plainly;

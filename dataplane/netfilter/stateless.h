/* Checks a packet against the stateless filters, which stateless_rules.h describes. */
#pragma once

#include "netfilter/stateless_rules.h"
#include "packet/headers.h"

/*
 * Returns whether the packet may leave by `to`. If not, the caller drops it. Filters with the scope
 * FILTER_ALL apply whatever `scope` is.
 */
bool filter_allows(const struct rte_mbuf *packet, const struct headers *headers, const struct link *to,
                   enum filter_scope scope);

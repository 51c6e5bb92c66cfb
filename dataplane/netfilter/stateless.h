/* Checks a packet against the stateless filters. */
#pragma once

#include "netfilter/stateless_rules.h"
#include "packet/headers.h"

/* Whether it may leave by that link. Filters of FILTER_ALL count in every scope. The caller drops it. */
bool filter_allows(const struct rte_mbuf *packet, const struct headers *headers, const struct link *to,
                   enum filter_scope scope);

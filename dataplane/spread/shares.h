/*
 * Lets several gateways answer for one address, each to its own hosts. A host's link address decides its
 * share, and applianced says which shares are ours. ARP and ND that give our link address for a balanced
 * address go only to the hosts of those shares, and never to all, which would pull every host to this
 * gateway.
 */
#pragma once

#include "spread/claims.h"
#include "tables/peers.h"

/* Sets the link's balanced addresses. One that it had already keeps its shares, and a new one has none. */
void shares_set_addresses(const struct link *link, const struct router_addresses *addresses);
const struct router_addresses *shares_addresses(const struct link *link);

/* Bit N of `owned` stands for share N. Returns whether we have gained a share. */
bool shares_set_owned(const struct link *link, union address address, unsigned owned);

bool shares_divide(const struct link *link, union address address);

/* Returns whether the host with this MAC may be told that the address is ours. */
bool shares_allow(const struct link *link, union address address, const struct rte_ether_addr *host);

/*
 * Decides where a multicast or broadcast packet goes: across its bridge, to the links that have listeners, or
 * to Linux.
 */
#pragma once

#include "packet/headers.h"
#include "tables/links.h"

void multicast_forward(struct rte_mbuf *packet, const struct headers *headers);

/*
 * Returns the link to which multicast_forward() would send a packet for a group, if the firewall allows it.
 * The packet must have a routable source and a TTL above 1. Returns NULL unless that link is the only
 * receiver.
 */
const struct link *multicast_only_link(const struct link *from, union address source, union address group);

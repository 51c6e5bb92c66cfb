/*
 * The gateway's own link addresses. It has one for each queue pair, and which of them an ARP or ND packet
 * must carry is known only once the packet's receiver has a seat. So the main thread writes a placeholder,
 * and the worker that sends the packet replaces it.
 */
#pragma once

#include "ipoib/datagram.h"

extern const struct link_address own_address_placeholder;

/*
 * Replaces each placeholder in an ARP or ND packet with the address of that worker's queue pair. The address
 * offers connected mode if the link does, or if `offers_connected` is set.
 */
void own_address_fill_in(struct rte_mbuf *packet, bool is_nd, const struct datagram_port *port,
                         unsigned worker, bool offers_connected);

/* Returns the link's port with that GID if it is up, or else NULL. */
const struct datagram_port *own_port_with(const struct link *link, union address gid);

bool own_address_matches(const struct link *link, const struct link_address *address);

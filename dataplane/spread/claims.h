/*
 * Knows for which IP addresses the gateway may give its own link address. An announcement for any other, such
 * as a virtual address that has moved to the partner, would steal that address's traffic.
 */
#pragma once

#include "tables/links.h"

/* Hosts use these addresses as their router. Any host may have resolved them, without our knowing. */
struct router_addresses {
    unsigned count;
    union address addresses[ROUTER_ADDRESS_MAX];
};

/* Returns the address's place in the list, or -1. */
int router_addresses_find(const struct router_addresses *routers, union address address);

/* `link` is a link that has a twin, or a bridge. */
void claims_set_routers(const struct link *link, const struct router_addresses *routers);
const struct router_addresses *claims_routers(const struct link *link);
/* Returns the address's place among the router addresses of the link or its bridge, or -1. */
int claims_router_place(const struct link *link, union address address);

/* Call these for each ARP or ND packet that gives a link address for this IP address: ours, or a peer's. */
void claims_note_own(const struct link *link, union address address, bool is_announcement);
void claims_note_rival(const struct link *link, union address address);

bool claims_allow(const struct link *link, union address address);

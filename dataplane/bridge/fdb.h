/*
 * The forwarding database (FDB) records on which member a bridge last saw each address and MAC in ARP or ND.
 * It is only a cache, and a new entry replaces any with the same hash. After a miss, a frame is sent on more
 * members than necessary.
 */
#pragma once

#include "tables/links.h"

struct fdb_location {
    const struct link *member; /* This is NULL if the location is unknown. */
    struct rte_ether_addr mac;
};

void fdb_learn(union address address, struct fdb_location location);

/* Looks in the FDB, and then in the neighbour table. */
struct fdb_location fdb_find_address(const struct link *bridge, union address address);

/* A probe for duplicates has no sender address, so it is recorded under the address that it asks for. */
void fdb_learn_probe(union address target, struct fdb_location location);
struct fdb_location fdb_find_prober(const struct link *bridge, union address target);

/* Returns the member on which a peer or an FDB entry has that MAC, or NULL. */
const struct link *fdb_member_with_mac(const struct link *bridge, const struct rte_ether_addr *mac);

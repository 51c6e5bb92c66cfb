/*
 * Where a bridge last heard each address and MAC in ARP or ND. It is a cache, in which a newcomer pushes out
 * whoever has its place: without it a packet goes to more members than it needs to.
 */
#pragma once

#include "tables/links.h"

struct fdb_location {
    const struct link *member; /* NULL: not known */
    struct rte_ether_addr mac;
};

void fdb_learn(union address address, struct fdb_location location);

/* The last sighting, or else the neighbour. */
struct fdb_location fdb_find_address(const struct link *bridge, union address address);

/* A probe for duplicates has no sender's address, so it is remembered by the one that it asks for. */
void fdb_learn_probe(union address target, struct fdb_location location);
struct fdb_location fdb_find_prober(const struct link *bridge, union address target);

/* The member of a peer or of a sighting, or NULL. */
const struct link *fdb_member_with_mac(const struct link *bridge, const struct rte_ether_addr *mac);

/*
 * Where a bridge last heard each address and MAC in ARP or ND. It is a cache, in which a newcomer pushes out
 * whoever has its place: without it a packet goes to more members than it needs to.
 */
#pragma once

#include "tables/links.h"

struct place {
    const struct link *member; /* NULL: not known */
    struct rte_ether_addr mac;
};

void sighting_note(union address address, struct place place);

/* The last sighting, or else the neighbour. */
struct place place_of_address(const struct link *bridge, union address address);

/* A probe for duplicates has no sender's address, so it is remembered by the one that it asks for. */
void sighting_note_probe(union address target, struct place place);
struct place place_of_prober(const struct link *bridge, union address target);

/* The member of a peer or of a sighting, or NULL. */
const struct link *member_with_mac(const struct link *bridge, const struct rte_ether_addr *mac);

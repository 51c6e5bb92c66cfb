/* Who is told what the twins and bridges notice. */
#pragma once

#include "tables/peers.h"

struct twin_observer {
    /* A new peer, or a change of its flags. Called before Linux sees the packet. */
    void (*peer_seen)(const struct peer *peer);
    void (*memberships_changed)(const struct link *link);
    /* IGMP or MLD on a link that learns groups. The packet stays with the caller. */
    void (*report_heard)(const struct rte_mbuf *packet);
    void (*neighbour_stale)(const struct link *bridge, union address address);
    void (*bridge_changed)(const struct link *bridge);
    /* Each IP packet on its way to Linux, and from it. They stay with the caller. */
    void (*packet_entering)(const struct rte_mbuf *packet);
    void (*packet_leaving)(const struct rte_mbuf *packet);
};

extern struct twin_observer twin_observer;

/*
 * The callbacks through which twins and bridges report what they see. server.c sets them, so that these
 * folders need not include the ones that act on it.
 */
#pragma once

#include "tables/peers.h"

struct twin_observer {
    /* Reports a new peer, or a change of its flags or LID, before Linux sees the packet. */
    void (*peer_seen)(const struct peer *peer);
    void (*memberships_changed)(const struct link *link);
    /* Reports IGMP or MLD on a link that learns groups. The packet stays with the caller. */
    void (*report_heard)(const struct rte_mbuf *packet);
    void (*neighbour_stale)(const struct link *bridge, union address address);
    void (*bridge_changed)(const struct link *bridge);
    /* These see each IP packet on its way into Linux and out of it. The packet stays with the caller. */
    void (*packet_entering)(const struct rte_mbuf *packet);
    void (*packet_leaving)(const struct rte_mbuf *packet);
};

extern struct twin_observer twin_observer;

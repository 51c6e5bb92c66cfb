/* The TAP devices through which Linux lives on the links. All on the main thread. */
#pragma once

#include <systemd/sd-event.h>

#include "tables/peers.h"

struct twin_observer {
    /* A new peer, or a change of its flags. Called before Linux sees the packet. */
    void (*peer_seen)(const struct peer *peer);
    void (*memberships_changed)(const struct link *link);
};

void twins_init(sd_event *loop, struct twin_observer observer);

/* Attaches to the TAP named like the link, with its carrier off. */
int twin_attach(struct link *link);
void twin_detach(const struct link *link);
void twin_set_carrier(const struct link *link, bool up);

/* A packet from a worker, for Linux. */
void twin_write(struct rte_mbuf *packet);

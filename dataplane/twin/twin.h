/*
 * A twin is the TAP device that stands for a link or a bridge in Linux. The main thread writes the packets
 * from the punt queue to the twins, and passes the frames that Linux sends on to the workers.
 */
#pragma once

#include <systemd/sd-event.h>

#include "framing/observer.h"

void twins_init(sd_event *loop, struct twin_observer observer);

/* Attaches to the TAP device that has the link's name, with its carrier off. */
int twin_attach(struct link *link);
/* If the twin has been deleted, this attaches to the new device with its name. */
int twin_follow(struct link *link);
void twin_detach(const struct link *link);
/* This does nothing for a bridge's member, which has no twin. */
void twin_set_carrier(const struct link *link, bool up);

/* Writes a packet from the punt queue to its link's twin, and frees it. */
void twin_write(struct rte_mbuf *packet);
/*
 * Returns once every packet now in the punt queue has passed through Linux, and the workers have sent or held
 * what came back.
 */
void twins_flush(void);

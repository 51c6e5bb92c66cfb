/* The TAP devices through which Linux lives on the links. All on the main thread. */
#pragma once

#include <systemd/sd-event.h>

#include "framing/observer.h"

void twins_init(sd_event *loop, struct twin_observer observer);

/* Attaches to the TAP named like the link, with its carrier off. */
int twin_attach(struct link *link);
/* If the twin has been deleted, attaches to the one that has taken its name. */
int twin_follow(struct link *link);
void twin_detach(const struct link *link);
/* Does nothing for a member of a bridge, which has no twin. */
void twin_set_carrier(const struct link *link, bool up);

/* A packet from a worker, for Linux. */
void twin_write(struct rte_mbuf *packet);
/* Returns once all judged packets that the workers have handed over so far have left them again. */
void twins_flush(void);

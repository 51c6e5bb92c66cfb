/* Checked packets for a worker to route: from the twins, and from other workers. */
#pragma once

#include "packet/packet.h"

int inboxes_init(void);

/* From the main thread, which wakes the worker afterwards. */
void inbox_put(unsigned worker, struct rte_mbuf *packet);

/* The rest is for workers. What is handed on reaches the other worker at the next flush. */
void inbox_handoff(unsigned worker, struct rte_mbuf *packet);
void inboxes_flush(void);

/* Whether an inbox had no room at the last flush. This worker should then take in no more from its ports. */
bool inboxes_are_behind(void);

unsigned inbox_take(struct rte_mbuf **packets, unsigned room);

/* What waits in this worker's inbox, or for room in another's. */
unsigned inbox_backlog(void);

/*
 * Each worker has an inbox, through which the main thread and other workers give it packets to send. Their IP
 * headers have already been checked.
 */
#pragma once

#include "packet/packet.h"

int inboxes_init(void);

/* The main thread calls this, and must wake the worker afterwards. */
void inbox_put(unsigned worker, struct rte_mbuf *packet);

/* Workers call the rest. A packet that is handed off waits in an outbox until inboxes_flush(). */
void inbox_handoff(unsigned worker, struct rte_mbuf *packet);
void inboxes_flush(void);

/*
 * Returns whether another worker's inbox was full at the last flush. This worker should then stop receiving
 * from its ports.
 */
bool inboxes_are_behind(void);

unsigned inbox_take(struct rte_mbuf **packets, unsigned room);

/* Counts the packets in this worker's inbox and outboxes. */
unsigned inbox_backlog(void);

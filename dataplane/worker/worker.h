/*
 * The worker threads, which move the packets, and the ways in which the main thread has them run a function.
 * Only the main thread calls these functions, except for the last.
 */
#pragma once

#include "ipoib/datagram.h"
#include "tables/peers.h"

/* The workers run on DPDK's lcores 1 to worker_count. */
int workers_start(void);
void workers_stop(void);

/*
 * A visit has a worker run the function between two rounds, with no sends staged, and then retry its held
 * packets. The main thread waits for that, but no worker waits for another, so several may run the function
 * at once.
 */
void worker_visit(unsigned worker, void (*function)(void *), void *argument);
void workers_visit(void (*function)(void *), void *argument);

/*
 * Retries only this peer's held packets, on the workers that have any. So a port's many hosts can get new
 * paths quickly. A packet that is being held at this very moment waits for its worker's next tick.
 */
void workers_release_peer(struct peer *peer);

/* This is a visit without a function. Afterwards no worker still acts on what it read before the call. */
void workers_refresh(void);
/* Works like workers_refresh(), but first makes all adjacencies invalid. Call it after changing a setting. */
void workers_reconsider(void);
/* Does the same for just the adjacencies that lead to this link or bridge, so other traffic stays fast. */
void workers_reconsider_link(const struct link *link);

/* Returns once the workers have sent or held every packet that the main thread has given them. */
void workers_empty_inboxes(void);

/* Returns once the workers have forwarded all that the port's rings have received so far. */
void workers_drain_rings(struct datagram_port *port);

/* Forwards all that the adapter's connections have received so far. It must run on the queues' worker. */
void worker_drain_connections(struct adapter_queues *queues);

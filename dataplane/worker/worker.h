/*
 * The worker threads, which move the packets, and the ways in which the main thread pauses them. Only the
 * main thread calls these functions, except for the last.
 */
#pragma once

#include "ipoib/adapter.h"
#include "tables/links.h"

/* The workers run on DPDK's lcores 1 to worker_count. */
int workers_start(void);
void workers_stop(void);

/*
 * The main thread uses these to change what workers read or own. All workers pause between two rounds, with
 * no sends staged. workers_change() runs the function on one of them, and workers_each() on each in turn.
 * Afterwards all adjacencies are invalid, and the workers retry their held packets.
 */
void workers_change(void (*function)(void *), void *argument);
void workers_each(void (*function)(void *), void *argument);

/* Works like workers_each(), but keeps the adjacencies. The function must note its own changes. */
void workers_inspect(void (*function)(void *), void *argument);

/* Works like workers_change(), but likewise keeps the adjacencies. */
void workers_pause(void (*function)(void *), void *argument);
/* Returns once the workers have sent or held every packet that the main thread has given them. */
void workers_empty_inboxes(void);
/*
 * Each worker runs the function when it has ended its round, and then retries its held packets. No worker
 * waits for another. workers_refresh() does the same without a function.
 */
void workers_visit(void (*function)(void *), void *argument);
void workers_refresh(void);

/* Forwards all that the adapter's connections have received so far. It must run on the queues' worker. */
void worker_drain_connections(struct adapter_queues *queues);

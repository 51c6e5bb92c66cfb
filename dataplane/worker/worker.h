/* The threads that move packets. All of this is for the main thread, unless it says otherwise. */
#pragma once

#include "ipoib/adapter.h"
#include "tables/links.h"

/* On DPDK's lcores 1 to worker_count. */
int workers_start(void);
void workers_stop(void);

/*
 * How the main thread touches what workers own. Every worker stops between two rounds, with nothing staged.
 * The function runs on one of them, or on each in turn. Then they try their waiting packets again.
 */
void workers_change(void (*function)(void *), void *argument);
void workers_each(void (*function)(void *), void *argument);

/* Like workers_each(), for a function that changes nothing, so that the shortcuts stay valid. */
void workers_inspect(void (*function)(void *), void *argument);

/* Like workers_change(), for a change that no shortcut depends on. */
void workers_pause(void (*function)(void *), void *argument);
/* Returns once they have sent, or hold, all that the main thread has given them. */
void workers_empty_inboxes(void);
/* Returns once each has ended its round and tried its waiting packets again. None waits for another. */
void workers_refresh(void);

/* For a function run on the adapter's worker: forwards all that its connections have received so far. */
void worker_drain_connections(struct adapter_queues *queues);

/* The thread that moves packets. */
#pragma once

#include "ipoib/adapter.h"
#include "tables/links.h"

/* For the main thread. */
int worker_start(unsigned lcore);
void worker_stop(void);

/*
 * Runs `function`, if any, on the worker between two rounds, with nothing staged, and waits for it. Waiting
 * packets are tried again afterwards. This is how the main thread touches what the worker owns.
 */
void worker_call(void (*function)(void *), void *argument);

/* For functions run by worker_call(). */
void worker_add_link(struct link *link);
void worker_remove_link(struct link *link);
/* Forwards all that the adapter's connections had received when this was called. */
void worker_drain_connections(struct adapter *adapter);

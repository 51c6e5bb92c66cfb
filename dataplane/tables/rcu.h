/* Freeing what a worker may still be reading. */
#pragma once

int rcu_init(void);

/* A worker: it holds no pointer into a table when it calls these. */
void rcu_worker_online(void);
void rcu_worker_offline(void);
void rcu_worker_quiescent(void);

/* The main thread: `object` is no longer in any table, and goes to `release` once nobody can see it. */
void rcu_retire(void *object, void (*release)(void *));

/* Waits for each worker's round to end, and releases everything retired. */
void rcu_reclaim(void);

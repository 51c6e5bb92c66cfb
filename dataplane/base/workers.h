/* What every layer may know of the workers: how many there are, which one is running, and how to wake one. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/limits.h"

enum { ANY_WORKER = UINT8_MAX };

extern unsigned worker_count;
extern _Thread_local unsigned this_worker;

/* A worker reads the clock once per round; everything it calls uses this. */
extern _Thread_local uint64_t worker_now;

/* Grows with every change of what routing depends on, so that workers forget their shortcuts. */
extern _Atomic uint32_t tables_generation;

static inline uint16_t this_worker_bit(void)
{
    return 1U << this_worker;
}

int workers_init(unsigned count);

/* Readable once the worker has been woken. */
int worker_wakeup_fd(unsigned worker);

/*
 * A worker says that it is about to sleep and then polls once more; others queue their work and then wake it.
 * Both fence in between, so one of the two always sees what the other did.
 */
void worker_set_sleepy(bool is_sleepy);
void worker_wake(unsigned worker);

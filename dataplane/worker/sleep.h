/* Lets an idle worker sleep until an RX interrupt, a completion or another thread wakes it. */
#pragma once

#include "ethernet/port.h"
#include "ipoib/adapter.h"

void sleep_init(void);
void sleep_watch_queue(struct ethernet_queue *queue);
void sleep_forget_queue(struct ethernet_queue *queue);
void sleep_watch_adapter(struct adapter_queues *queues);
void sleep_forget_adapter(struct adapter_queues *queues);

/*
 * To sleep, a worker arms, polls once more for packets that came just before, waits, and disarms. `sleeps`
 * counts its sleeps in a row, and lengthens the wait of a worker that has something to retry.
 */
void sleep_arm(void);
void sleep_wait(unsigned sleeps, bool has_timers);
void sleep_disarm(void);

/* Call this after the first round that follows a sleep. It has a queue polled if its interrupts do not come.
 */
void sleep_review(void);

enum { TICK_MS = 100 };

/* An idle worker's sleep, on RX interrupts and completion channels. */
#pragma once

#include "ethernet/port.h"
#include "ipoib/adapter.h"

void sleep_init(void);
void sleep_watch_queue(struct ethernet_queue *queue);
void sleep_forget_queue(struct ethernet_queue *queue);
void sleep_watch_adapter(struct adapter_queues *queues);
void sleep_forget_adapter(struct adapter_queues *queues);

/* Arm, poll once more for what came just before, wait, and disarm. `sleeps` counts those in a row. */
void sleep_arm(void);
void sleep_wait(unsigned sleeps, bool has_timers);
void sleep_disarm(void);

enum { TICK_MS = 100 };

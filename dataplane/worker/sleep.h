/* An idle worker's sleep, on RX interrupts and completion channels. */
#pragma once

#include "worker/sources.h"

/* On the worker. */
int sleep_init(void);
void sleep_watch_port(struct ethernet_port *port);
void sleep_forget_port(struct ethernet_port *port);
void sleep_watch_adapter(struct adapter *adapter);
void sleep_forget_adapter(struct adapter *adapter);

/* Arm, poll once more for what came just before, wait, and disarm. A negative limit is none. */
void sleep_arm(const struct sources *sources);
void sleep_wait(int limit_ms);
void sleep_disarm(const struct sources *sources);

/* For the main thread. */
void sleep_interrupt(void);

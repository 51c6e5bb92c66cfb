/* The InfiniBand side of a link: its adapter, the adapter's events, and what the fabric dictates. */
#pragma once

#include <systemd/sd-event.h>

#include "control/method.h"

method set_fabric, clear_fabric;

/* Gives the link its UD queue pair on the adapter that `link->device` names. */
int fabric_open(struct link *link, uint8_t port, sd_event *loop);
/* After the workers have let go of the link. */
void fabric_close(struct link *link);
void fabric_clear(struct link *link);

/* Starts anew the UD queue pairs that a worker has marked as failed. */
void fabric_repair(void);

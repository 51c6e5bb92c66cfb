/*
 * The methods that bring an InfiniBand link up and down. This module also opens the link's adapter, and
 * handles the adapter's events and failures.
 */
#pragma once

#include "control/method.h"

method set_fabric, clear_fabric;

/* Makes the link's UD queue pairs on the adapter that `link->device` names, for a call of AddLink. */
int fabric_open(struct link *link, struct call *call);
/* Lists the optional features that the link's adapter does not offer. */
sd_json_variant *fabric_describe_lacks(const struct link *link);
/* Call this only after the workers have stopped using the link. */
void fabric_close(struct link *link);
void fabric_clear(struct link *link);

/* Restarts the UD queue pairs that have been marked as failed. */
void fabric_repair(void);

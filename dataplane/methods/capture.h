/*
 * The methods for captures, traces, hints and the latest drops. Each capture or trace belongs to the client
 * that started it.
 */
#pragma once

#include "control/method.h"

method start_capture, read_capture, get_hints, get_drops;

/* Ends the client's capture, if it has one. */
void captures_forget_client(const sd_varlink *client);

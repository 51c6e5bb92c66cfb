/* Methods for looking at packets: taps, each of which belongs to a client, and the suspects. */
#pragma once

#include "control/method.h"

method start_capture, read_capture, get_hints;

/* Ends the client's tap, if it has one. */
void captures_forget_client(const sd_varlink *client);

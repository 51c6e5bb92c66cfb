/* Methods for looking at packets: taps, each of which belongs to a client, and the suspects. */
#pragma once

#include "control/method.h"

method start_tap, read_tap, get_suspects;

/* Ends the client's tap, if it has one. */
void taps_forget_client(const sd_varlink *client);

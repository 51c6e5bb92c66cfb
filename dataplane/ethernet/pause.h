/* Reads and sets whether an Ethernet port sends and obeys pause frames (IEEE 802.3x). */
#pragma once

#include "ethernet/port.h"

/* `device` counts the members of a bond, and is 0 for any other port. Returns PAUSE_AUTO if it does not say.
 */
enum pause pause_in_force(const struct ethernet_port *port, unsigned device);

/*
 * PAUSE_AUTO brings back what the devices had at first. A change may make them negotiate their link again. If
 * one refuses, that is left in the port's `pause_error`.
 */
void pause_set(struct ethernet_port *port, enum pause wanted);

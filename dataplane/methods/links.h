/* The methods that add, change and remove links. This module also follows their carrier. */
#pragma once

#include "control/method.h"

method add_link, set_link, set_shares, remove_link, find_member;

/* Sets the twin's carrier, and tells applianced that the link has changed. */
void links_announce(const struct link *link);

/* Checks the Ethernet ports' carrier and runs the bridges' timers. Call it a few times a second. */
void links_poll(void);

/* Stops the NICs before the process exits, because they would go on writing to its memory. */
void links_shut_down(void);

/* Methods for links. */
#pragma once

#include "control/method.h"

method add_link, set_link, remove_link;

sd_json_variant *links_describe(void);

/* Tells the twin and applianced that the link has come up, gone down or changed. */
void links_announce(const struct link *link);

/* Follows the Ethernet ports' link state, and tends the bridges. */
void links_poll(void);

/* Stops the NICs, which would otherwise go on writing to our memory. */
void links_shut_down(void);

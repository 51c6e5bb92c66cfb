/* Methods for links. */
#pragma once

#include "control/method.h"

method add_link, set_link, remove_link;

sd_json_variant *links_describe(void);

/* Follows the Ethernet ports' link state. */
void links_poll(void);

/* Stops the NICs, which would otherwise go on writing to our memory. */
void links_shut_down(void);

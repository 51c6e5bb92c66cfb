/* The methods about the port of an Ethernet link. This module also notices when a port is lost. */
#pragma once

#include "control/method.h"
#include "tables/links.h"

method set_pause, inspect_port, use_next_port;

/*
 * Returns the port that AddLink's parameters name, and opens it if no other link has. It returns NULL on
 * failure. The main thread goes on with its other work inside these two (see control/aside.h).
 */
struct ethernet_port *port_acquire(const struct link *link, sd_json_variant *parameters);
void port_close_if_unused(struct ethernet_port *port);

/* Adds the fields that only an Ethernet link has. */
void port_describe(const struct link *link, sd_json_variant **description);

/*
 * Sets the failure of the link's port if its device is lost. A bond instead goes on without the lost member,
 * for as long as another has carrier.
 */
void port_check_devices(const struct link *link);

/* The methods about the port of an Ethernet link. This module also notices when a port is lost. */
#pragma once

#include "control/method.h"
#include "tables/links.h"

method set_pause, inspect_port;

/* Adds the fields that only an Ethernet link has. */
void port_describe(const struct link *link, sd_json_variant **description);

/*
 * Sets the failure of the link's port if its device is lost. A bond instead goes on without the lost member,
 * for as long as another has carrier.
 */
void port_check_devices(const struct link *link);

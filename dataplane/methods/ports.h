/* Looks after the Ethernet ports that links have opened. */
#pragma once

#include "control/method.h"
#include "tables/links.h"

/*
 * Sets the failure of the link's port if its device is lost. A bond instead goes on without the lost member,
 * for as long as another has carrier.
 */
void port_check_devices(const struct link *link);

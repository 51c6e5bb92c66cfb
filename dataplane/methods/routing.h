/* The methods for routes, neighbours and the default MSS mode. */
#pragma once

#include "control/method.h"

method set_options, update_routes, update_neighbours, mark, sweep, take_used_neighbours, fail_neighbour;

/* Drops the packets that are held for a neighbour or a group, on every worker. */
void fail_waiting_for(const struct link *link, union address address);

/* Methods for routes and neighbours. */
#pragma once

#include "control/method.h"

method set_options, update_routes, update_neighbours, mark, sweep, take_used_neighbours, fail_neighbour;

/* Drops the packets that wait for a neighbour or a group. */
void fail_waiting_for(const struct link *link, union address address);

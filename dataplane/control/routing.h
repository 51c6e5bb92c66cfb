/* Methods for routes and neighbours. */
#pragma once

#include "control/method.h"

method set_options, update_routes, update_neighbours, mark, sweep, take_used_neighbours, fail_neighbour;

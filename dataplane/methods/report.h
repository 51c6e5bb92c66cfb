/* Methods that only read. */
#pragma once

#include "control/method.h"

method get_state, get_counters;

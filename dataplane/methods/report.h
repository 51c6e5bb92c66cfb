/* The methods that report the dataplane's state and counters. */
#pragma once

#include "control/method.h"

method get_state, get_counters;

/* The hosts that the workers have seen most of. */
#pragma once

#include "control/method.h"

method take_busiest_hosts;

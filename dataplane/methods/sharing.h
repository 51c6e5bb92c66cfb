/* The methods that set each VRF's rates and VLAN priorities, and that report what the rates have done. */
#pragma once

#include "control/method.h"

method set_sharing, get_sharing;

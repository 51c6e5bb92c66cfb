/* The methods that start sFlow's sampling and hand out its samples, which capture/sflow.c takes. */
#pragma once

#include "control/method.h"

method set_sampling, take_samples;

uint32_t sampling_rate(void);

/* Reading the stateless filters of a call. */
#pragma once

#include "control/method.h"
#include "netfilter/stateless_rules.h"

/* Also after a failure, the caller frees them. */
void filters_read(struct filters *wanted, sd_json_variant *list);

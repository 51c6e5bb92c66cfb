/* Reads the stateless filters from the parameters of SetNetfilter. */
#pragma once

#include "control/method.h"
#include "netfilter/stateless_rules.h"

/* The caller must free the filters, even after a failure. */
void filters_read(struct filters *wanted, sd_json_variant *list);

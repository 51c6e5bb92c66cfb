/* Reads the stateless filters from the parameters of SetNetfilter. */
#pragma once

#include "control/method.h"
#include "netfilter/stateless_rules.h"

/* The caller frees the result with filters_free(), also after a failure. */
struct filters *filters_read(sd_json_variant *list);

/* Reads the key `links`. The caller frees the names. */
struct link_names link_names_read(sd_json_variant *object);

/* Describes the links to applianced. */
#pragma once

#include "control/method.h"

method get_link;

/* These lists end in NULL. The first begins with LINK_ETHERNET. */
extern const char *const link_kind_names[], *const bridge_role_names[];

sd_json_variant *link_describe(const struct link *link);
sd_json_variant *links_describe(void);

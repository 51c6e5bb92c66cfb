/* Methods for peers and groups: those that have a path. */
#pragma once

#include "control/method.h"

method set_peer, remove_peer, fail_peer, set_group, remove_group;

void peers_announce(const struct peer *peer);
sd_json_variant *peers_describe(void);
sd_json_variant *groups_describe(void);

/* For a link that the workers no longer send on. Forgets its groups and its peers' paths. */
void paths_forget(struct link *link);
void peers_remove_link(const struct link *link);

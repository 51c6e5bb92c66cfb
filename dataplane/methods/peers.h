/*
 * The methods for InfiniBand peers and multicast groups, both of which are reached by a path from the subnet
 * manager.
 */
#pragma once

#include "control/method.h"

method set_peer, remove_peer, fail_peer, set_group, remove_group;

void peers_announce(const struct peer *peer);
sd_json_variant *peers_describe(void);
sd_json_variant *groups_describe(void);

/* Forgets the link's groups and its peers' paths. The workers must have stopped sending on it. */
void paths_forget(struct link *link);
void peers_remove_link(const struct link *link);

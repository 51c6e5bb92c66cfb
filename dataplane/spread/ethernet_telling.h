/*
 * Announces an Ethernet link's balanced addresses to the hosts of our shares, by unicast to each neighbour,
 * at a pace that leaves room for Linux's own packets. On InfiniBand, telling.h does that.
 */
#pragma once

#include <systemd/sd-event.h>

#include "tables/links.h"

int ethernet_telling_init(sd_event *loop);

/* Tells every neighbour on the link. If that is under way already, it goes on for one more whole round. */
void ethernet_tell_everyone(const struct link *link);

/* Tells one host at once, and returns how many announcements that took. */
unsigned ethernet_tell(const struct link *link, struct rte_ether_addr host);

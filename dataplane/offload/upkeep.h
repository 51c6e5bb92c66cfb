/* Keeps offloaded flows alive in Linux while they carry packets, and removes each when Linux does. */
#pragma once

#include <systemd/sd-event.h>

#include "offload/conntrack.h"
#include "packet/packet.h"

int offload_upkeep_init(sd_event *loop);
/* After entries have been added. */
void offload_upkeep_resume(void);

/* Tells Linux that the flow has had a packet. Returns whether it may stay offloaded. */
bool offload_renew(const struct conntrack *flow);

/* For each checked IP packet on its way to Linux, which stays with the caller. One that ends a flow hands it
 * back. */
void offload_watch(const struct rte_mbuf *packet);

/*
 * Keeps the conntrack entries of offloaded flows alive while they carry packets, and removes each offload
 * when Linux removes its entry.
 */
#pragma once

#include <systemd/sd-event.h>

#include "offload/conntrack.h"
#include "packet/packet.h"

int offload_upkeep_init(sd_event *loop);
/* Call this after adding entries. It restarts the timer, which stops while the table is empty. */
void offload_upkeep_resume(void);

/* Tells conntrack that the flow has had a packet, and returns whether it may stay offloaded. */
bool offload_renew(const struct conntrack *flow);

/*
 * twin/twin.c calls this, as twin_observer.packet_entering, for each checked IP packet on its way to Linux.
 * The packet stays with the caller. A SYN, FIN, RST or fragment makes its flow's offload inactive.
 */
void offload_watch(const struct rte_mbuf *packet);

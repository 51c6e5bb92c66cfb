/* Moves heavy flows from Linux to the workers, without letting a packet pass an earlier one. */
#pragma once

#include <systemd/sd-event.h>

#include "packet/packet.h"

int offload_start_init(sd_event *loop);
/* For each checked IP packet that Linux sends. It stays with the caller. */
void offload_consider(const struct rte_mbuf *packet);
/* After a change of rules or links. Flows go through Linux again, and return if it still accepts them. */
void offloads_deactivate_all(void);

/* What applianced has said about offloading, and what follows from it for one flow. */
#pragma once

#include "offload/conntrack.h"

struct offload_settings {
    uint32_t packets_per_second; /* 0: nothing is offloaded */
    uint32_t flow_limit;
    uint32_t mark, mark_mask; /* what a flow's conntrack mark must be */
    uint32_t tcp_seconds, half_closed_seconds, udp_seconds, unanswered_seconds;
};

extern struct offload_settings offload_settings;

/* How long Linux would keep the flow after a packet; 0 if it may not be offloaded. */
uint32_t offload_lifetime(const struct conntrack *flow);

/* The offload settings from applianced, and the test of whether a conntrack entry may be offloaded. */
#pragma once

#include "offload/conntrack.h"

struct offload_settings {
    uint32_t packets_per_second; /* If this is 0, nothing is offloaded. */
    uint32_t flow_limit;
    /*
     * A flow's conntrack mark must match these. applianced asks for the bit FORWARDED, which its nftables
     * rules set once a flow has passed them all, and for no NOT_TO_OFFLOAD.
     */
    uint32_t mark, mark_mask;
    uint32_t tcp_seconds, half_closed_seconds, udp_seconds, unanswered_seconds;
};

extern struct offload_settings offload_settings;

/* Returns how many seconds Linux would keep the flow after a packet, or 0 if it may not be offloaded. */
uint32_t offload_lifetime(const struct conntrack *flow);

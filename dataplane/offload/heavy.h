/*
 * Finds the heavy flows, those with many packets per second, among what Linux sends. A packet that comes out
 * of Linux has passed every rule, so its flow is a candidate for offloading.
 */
#pragma once

#include "packet/packet.h"
#include "packet/tuple.h"

enum { HEAVY_MAX = 256 };

struct heavy {
    struct tuple after; /* This is the tuple of the packets as they leave Linux. */
    uint16_t egress;    /* They leave by the link or bridge with this number. */
};

/*
 * Counts a checked IP packet, which stays with the caller. Returns true if that made its flow the first one
 * waiting for heavy_take().
 */
bool heavy_count(const struct rte_mbuf *packet);
/* Returns the flows found since the last call. */
unsigned heavy_take(struct heavy found[HEAVY_MAX]);
/* Ignores a flow that cannot be offloaded for the next second. */
void heavy_postpone(const struct tuple *after);
void heavy_forget_all(void);

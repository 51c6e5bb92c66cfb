/*
 * Splits a burst into batches for the fast path. A batch is a run of eligible packets between the same two
 * addresses, which share one route look-up.
 *
 * A packet is eligible if it is valid and needs only a lower TTL and a new link header. A SYN never is,
 * because its MSS may need clamping. Each ineligible packet is a batch of its own.
 */
#pragma once

#include <rte_ip6.h>

#include "packet/burst.h"

enum batch_kind { BATCH_IPV4, BATCH_IPV6, BATCH_INELIGIBLE };

struct batch {
    uint8_t first, count;
    uint8_t kind;
    uint8_t lookup; /* This is its index in `ipv4_destinations` or `ipv6_destinations`. */
    uint16_t longest;
    uint32_t bytes;
};

struct batches {
    unsigned count, ipv4_count, ipv6_count;
    struct batch batches[BURST_MAX];
    uint32_t ipv4_destinations[BURST_MAX]; /* These are in host byte order. */
    struct rte_ipv6_addr ipv6_destinations[BURST_MAX];
};

/* This also takes any padding off the lengths of eligible packets. */
void batches_find(struct burst *burst, unsigned l3_offset, struct batches *batches);

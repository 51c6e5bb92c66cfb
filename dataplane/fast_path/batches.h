/*
 * A burst as trains: runs of plain packets between the same two addresses, which share one look-up. Plain
 * means valid, and in need of nothing but a hop counted and a new link header. Any other packet is a train by
 * itself.
 */
#pragma once

#include <rte_ip6.h>

#include "packet/burst.h"

enum batch_kind { BATCH_IPV4, BATCH_IPV6, BATCH_INELIGIBLE };

struct batch {
    uint8_t first, count;
    uint8_t kind;
    uint8_t lookup; /* its place among the destinations of its family */
    uint16_t longest;
    uint32_t bytes;
};

struct batches {
    unsigned count, ipv4_count, ipv6_count;
    struct batch batches[BURST_MAX];
    uint32_t ipv4_destinations[BURST_MAX]; /* in host order */
    struct rte_ipv6_addr ipv6_destinations[BURST_MAX];
};

/* Also takes any padding off the lengths of plain packets. */
void batches_find(struct burst *burst, unsigned l3_offset, struct batches *batches);

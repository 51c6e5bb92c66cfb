/*
 * Remembers whose packets were dropped, for `applianctl drops`. Each thread has its own table, which has the
 * latest few pairs of a sender and a destination for each reason. base/counters.c chooses the drops that come
 * here, so that a flood costs little.
 */
#pragma once

#include <net/if.h>

#include <rte_ether.h>

#include "base/counters.h"

/* DROP_START_MAX bytes hold the IP header and the ports of all but unusual packets. */
enum { DROP_RECORD_MAX = 16, DROP_START_MAX = 80 };

/* A record describes the latest packet of its pair. Whatever is not known is zero. */
struct drop_record {
    uint64_t time, count;
    uint32_t pair; /* This is a hash of the link, the sender and the destination. */
    uint16_t vlan, lid;
    bool is_leaving;
    uint8_t size;
    struct rte_ether_hdr header;
    char link[IFNAMSIZ];
    uint8_t start[DROP_START_MAX]; /* These are the first `size` bytes after the link header. */
};

struct drop_table {
    struct drop_record records[DROP_REASON_COUNT][DROP_RECORD_MAX];
};

extern _Thread_local struct drop_table drop_table;

/* Makes this module the `drop_recorder`. Call it before the workers start. */
void drops_init(void);

/* Adds the record to the one of the same pair. If there is none, it replaces the oldest, unless it is older.
 */
void drops_merge(struct drop_record records[DROP_RECORD_MAX], const struct drop_record *record);

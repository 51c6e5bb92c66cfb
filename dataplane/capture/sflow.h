/*
 * Samples received packets for sFlow. Each worker copies the start of one packet in so many into a ring of
 * its own, and applianced takes them from there and sends them to the collectors. A worker never waits for
 * that.
 */
#pragma once

#include "packet/burst.h"
#include "tables/links.h"

enum { SFLOW_BYTES = 94, SFLOW_RATE_MAX = 1 << 24 };

/* control/appliance.dataplane.varlink describes this format, under TakeSamples. */
struct sflow_sample {
    char link[IFNAMSIZ], next_link[IFNAMSIZ];
    uint32_t rate, length;
    uint16_t type;
    uint8_t macs[2 * RTE_ETHER_ADDR_LEN];
    uint8_t size;
    bool is_for_gateway;
    uint8_t bytes[SFLOW_BYTES];
};

/* The worker takes a sample when it has received this many more packets. */
extern _Thread_local int64_t sflow_countdown;

void sflow_take_due(const struct burst *burst);

/* While sFlow is off, the countdown is so long that it never ends. */
static inline void sflow_watch(const struct burst *burst)
{
    sflow_countdown -= burst->count;
    if (unlikely(sflow_countdown <= 0))
        sflow_take_due(burst);
}

/* Each worker must call this for a new rate, which is 0 for none. */
void sflow_start(uint32_t rate);

/* Returns how many samples a worker's ring holds. Together they hold no more than applianced can send at
 * once. */
unsigned sflow_capacity(void);

/* Moves a worker's samples out, and returns their number. It adds those that had found no room to `lost`. */
unsigned sflow_drain(unsigned worker, struct sflow_sample *samples, uint64_t *lost);

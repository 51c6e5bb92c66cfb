/* The load that the benchmark's devices offer, and what they saw leave: memory shared with load.py. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <string.h>

#include <rte_cycles.h>

enum {
    TEMPLATE_MAX = 131072,
    TEMPLATE_SIZE = 64, /* of a packet only this much is written; the rest of its buffer is zero */
    STAMP_OFFSET = 56,
    SAMPLE_MAX = 64,
    SAMPLE_EVERY = 8191,
    SAMPLE_SIZE = 9216,
    LATENCY_STEPS = 8192,
    LATENCY_STEP_CYCLES = 16,
    SENDER_MAX = 4,
};
enum source { SOURCE_NONE, SOURCE_ETHERNET, SOURCE_INFINIBAND };

struct sample {
    uint32_t queue;  /* the Ethernet port, or the QPN */
    uint32_t length; /* of the IP packet */
    uint16_t lid;
    uint8_t link_header[14];
    uint8_t packet[SAMPLE_SIZE];
};

struct load {
    volatile uint32_t source;
    uint32_t qpn;           /* that receives it, on InfiniBand */
    uint32_t type;          /* its EtherType, in network order */
    uint32_t template_mask; /* their number is a power of two */
    uint64_t interval;      /* between packets in 1/256 cycle; 0 for as many as are taken */
    uint64_t cycles_per_second;
    _Atomic uint64_t sample_count;
    uint64_t is_multicast; /* set once, before that load begins */
    uint64_t unused[2];

    struct {
        volatile uint64_t packets, bytes;
        uint64_t unused[6];
    } sent[SENDER_MAX];
    uint32_t latencies[LATENCY_STEPS];
    uint16_t lengths[TEMPLATE_MAX];
    uint8_t templates[TEMPLATE_MAX][TEMPLATE_SIZE];
    struct sample samples[SAMPLE_MAX];
};

/* The packets that are due at one receive queue. */
struct arrivals {
    uint32_t next;
    uint64_t next_at; /* in 1/256 cycle */
};

extern struct load *load;

void load_open(void);

/* How many of `room` packets have arrived by now. */
static inline unsigned load_due(struct arrivals *arrivals, unsigned room)
{
    if (load->interval == 0) {
        arrivals->next_at = 0;
        return room;
    }

    uint64_t now = rte_rdtsc() << 8;
    arrivals->next_at = arrivals->next_at ?: now;
    int64_t late = (int64_t)(now - arrivals->next_at);
    return late < 0 ? 0 : RTE_MIN((uint64_t)room, late / load->interval + 1);
}

/* Writes the next packet's headers, as an adapter would by DMA, and returns its length. */
static inline uint32_t load_arrive(const struct load *from, struct arrivals *arrivals, uint8_t *ip)
{
    uint32_t number = arrivals->next++ & from->template_mask;

    memcpy(ip, from->templates[number], TEMPLATE_SIZE);
    if (__builtin_expect(arrivals->next_at != 0, 0)) {
        memcpy(ip + STAMP_OFFSET, &arrivals->next_at, sizeof(arrivals->next_at));
        arrivals->next_at += from->interval;
    }
    return from->lengths[number];
}

/* From when the packet was due, so that time spent waiting in the receive queue counts. */
static inline void load_note_latency(const uint8_t *ip, uint64_t now)
{
    uint64_t due;

    memcpy(&due, ip + STAMP_OFFSET, sizeof(due));
    load->latencies[RTE_MIN(((now << 8) - due) / 256 / LATENCY_STEP_CYCLES, LATENCY_STEPS - UINT64_C(1))]++;
}

/* Counts a burst that has left. Returns the place in it of a packet that is due as a sample, or -1. */
int load_count(unsigned packets, uint64_t bytes);

static inline struct sample *load_next_sample(void)
{
    return &load->samples[load->sample_count++ % SAMPLE_MAX];
}

/*
 * Defines the memory that the benchmark's devices share with load.py. It describes the load that they offer,
 * and records what they saw leave.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <string.h>

#include <rte_cycles.h>

enum {
    TEMPLATE_MAX = 131072,
    TEMPLATE_SIZE = 64, /* Only this much of a packet is written. The rest of its buffer is zero. */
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
    uint32_t queue;  /* This is the Ethernet port, or the QPN. */
    uint32_t length; /* This is the IP packet's length. */
    uint16_t lid;
    uint8_t link_header[14];
    uint8_t packet[SAMPLE_SIZE];
};

struct load {
    volatile uint32_t source;
    uint32_t qpn;           /* On InfiniBand, this queue pair receives the load. */
    uint32_t type;          /* This is the EtherType, in network byte order. */
    uint32_t template_mask; /* The number of templates is a power of two. */
    /* Packets are this far apart, in 1/256 cycle. With 0 they arrive as fast as they are taken. */
    uint64_t interval;
    uint64_t cycles_per_second;
    _Atomic uint64_t sample_count;
    uint64_t is_multicast; /* This is set once, before the multicast load begins. */
    uint64_t has_channels; /* Each packet comes with the VLAN or the QPN that `channels` gives it. */
    /* A buffer is used again only after this many others. It is set before the start. */
    uint32_t ballast;
    uint16_t is_timed; /* Each paced packet carries the time at which it was due. */
    /* So many queue pairs after `qpn` receive too. All of them take turns at the templates. */
    uint16_t further_queue_pairs;

    struct {
        volatile uint64_t packets, bytes, posts;
        uint64_t unused[5];
    } sent[SENDER_MAX];
    uint32_t latencies[LATENCY_STEPS];
    uint16_t lengths[TEMPLATE_MAX];
    uint8_t templates[TEMPLATE_MAX][TEMPLATE_SIZE];
    struct sample samples[SAMPLE_MAX];
    uint16_t channels[TEMPLATE_MAX];
    /* A worker's ports take this long to send a byte, in 1/256 cycle. With 0 they are never full. */
    volatile uint64_t byte_time;
};

/* This tracks which packet arrives next at one receive queue, and when. */
struct arrivals {
    uint32_t next;
    uint64_t next_at; /* The unit is 1/256 cycle. */
};

extern struct load *load;

extern struct rte_mempool *load_pool;

void load_open(void);

/* Makes the pool hand out buffers next that have long been unused. Only one worker may call this. */
void load_cool_pool(void);

/* Returns how many packets have arrived by now, up to `room`. */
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
    uint32_t number = arrivals->next & from->template_mask;

    arrivals->next += 1 + from->further_queue_pairs;
    memcpy(ip, from->templates[number], TEMPLATE_SIZE);
    if (__builtin_expect(arrivals->next_at != 0, 0)) {
        if (from->is_timed)
            memcpy(ip + STAMP_OFFSET, &arrivals->next_at, sizeof(arrivals->next_at));
        arrivals->next_at += from->interval;
    }
    return from->lengths[number];
}

/* Latency counts from when the packet was due, so that it includes the wait in the receive queue. */
static inline void load_note_latency(const uint8_t *ip, uint64_t now)
{
    uint64_t due;

    memcpy(&due, ip + STAMP_OFFSET, sizeof(due));
    load->latencies[RTE_MIN(((now << 8) - due) / 256 / LATENCY_STEP_CYCLES, LATENCY_STEPS - UINT64_C(1))]++;
}

/*
 * A slow port keeps the time of the worker's paced arrivals from Ethernet, so that a worker that was not
 * running meets no burst.
 */
extern _Thread_local uint64_t load_paced_now;

/* Returns whether a slow port has had the time to send these bytes too. `free_at` is 0 before its first. */
static inline bool load_port_takes(uint64_t *free_at, uint32_t bytes)
{
    const uint64_t now = load_paced_now;

    *free_at = *free_at ?: now;
    if (load->byte_time && (int64_t)(now - *free_at) < 0)
        return false;
    *free_at += bytes * load->byte_time;
    return true;
}

/* Counts a burst that has left. Returns the index of a packet in it that should be sampled, or -1. */
int load_count(unsigned packets, uint64_t bytes);

static inline struct sample *load_next_sample(void)
{
    return &load->samples[load->sample_count++ % SAMPLE_MAX];
}

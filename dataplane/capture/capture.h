/*
 * Taps, through which `applianctl trace` and `capture` see packets. While there is one, every packet takes
 * the long way. While there is none, a burst and each step of the long way test `tap_count`, and that is all.
 */
#pragma once

#include <pthread.h>
#include <sys/types.h>

#include <pcap/bpf.h>

#include "base/counters.h"
#include "packet/burst.h"
#include "tables/links.h"

enum { CAPTURE_MAX = 4, CAPTURE_BUFFER_SIZE = 2 << 20, CAPTURE_FILTER_MAX = 4096 };

enum capture_record_kind {
    CAPTURE_RECEIVED,
    CAPTURE_SENT,
    CAPTURE_FROM_TWIN,
    CAPTURE_STEP,
    CAPTURE_LAST_STEP
};

/* appliance.dataplane.varlink describes it, under ReadTap. */
struct capture_record {
    uint64_t time;
    uint32_t trace, length, size;
    uint8_t kind;
    bool is_infiniband;
    uint16_t lid;
    char link[IFNAMSIZ];
};

struct capture {
    struct bpf_insn filter[CAPTURE_FILTER_MAX];
    char link[IFNAMSIZ]; /* or a bridge; empty for all */
    bool is_trace;
    uint32_t snap_length;

    pthread_mutex_t lock; /* over the rest */
    uint32_t packets_left, lost, used;
    uint8_t *buffer;
};

extern unsigned capture_count;

/* For workers_change(). There may be TAP_MAX taps, and one of them a trace. */
void capture_add(void *capture);
void capture_remove(void *capture);

/* For the rest, see the macros below. */
void capture_burst(const struct burst *burst);
void capture_from_twin(struct rte_mbuf *packet);
/* `to` is the Ethernet destination. */
void capture_sent(const struct rte_mbuf *packet, const struct link *link, struct rte_ether_addr to,
                  rte_be16_t type);

/* The number under which a packet is traced, or 0. With `is_last`, the packet is traced no further. */
uint32_t trace_number(const struct rte_mbuf *packet, bool is_last);
/* The text is the step's name, a space and a sentence. */
__attribute__((format(printf, 3, 4))) void trace_write(uint32_t number, bool is_last, const char *format,
                                                       ...);
void trace_write_drop(uint32_t number, enum drop_reason reason);

#define IF_CAPTURING(call) \
    do { \
        if (unlikely(capture_count > 0)) \
            (call); \
    } while (0)

#define TRACE_STEP(packet, is_last, ...) \
    do { \
        uint32_t number_ = unlikely(capture_count > 0) ? trace_number(packet, is_last) : 0; \
        if (number_) \
            trace_write(number_, is_last, __VA_ARGS__); \
    } while (0)

#define TRACE(packet, ...) TRACE_STEP(packet, false, __VA_ARGS__)
/* Whoever frees or sends a packet says so first, or its buffer's next packet would carry on its trace. */
#define TRACE_END(packet, ...) TRACE_STEP(packet, true, __VA_ARGS__)

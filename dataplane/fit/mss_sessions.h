/*
 * The TCP connections under `mss: translate`, with what each end really asked for. The host is the end on
 * Ethernet, the peer the end on InfiniBand. The two directions may be on different workers, so all share one
 * table, without a lock.
 */
#pragma once

#include <stdatomic.h>

#include "packet/headers.h"
#include "tables/routes.h"

enum flow_direction { TO_PEER, FROM_PEER };

struct flow_key {
    union address host, peer;
    const struct vrf *vrf;
    uint64_t ports;
};

struct __rte_cache_aligned flow {
    struct flow_key key;
    /* By direction: what its receiver asked for, or 0 until that end's SYN has passed. */
    _Atomic uint16_t mss[2];
    atomic_bool is_finished[2];
    _Atomic uint8_t merge_place; /* a hint, for ip/merge.c */
    _Atomic uint64_t expires_at;
};

extern _Atomic unsigned flow_count;

static inline bool flows_exist(void)
{
    return atomic_load_explicit(&flow_count, memory_order_relaxed) > 0;
}

static inline enum flow_direction flow_reverse(enum flow_direction direction)
{
    return direction == TO_PEER ? FROM_PEER : TO_PEER;
}

int flows_init(void);

struct flow *flow_find(const struct vrf *vrf, const struct headers *headers, enum flow_direction direction);
/* NULL when the table is full: a live flow is never pushed out, since its host relies on our cutting. */
struct flow *flow_add(const struct vrf *vrf, const struct headers *headers, enum flow_direction direction);
void flow_remove(struct flow *flow);

/* Keeps the flow alive, for less long while it opens or once it closes. */
void flow_note_segment(struct flow *flow, const struct headers *headers, enum flow_direction direction);

/* Looks through a part of the table. For one worker only. */
void flows_expire_some(void);

/*
 * The TCP connections under `mss: translate`, with what each end really asked for. The host is the end on
 * Ethernet, the peer the end on InfiniBand. The two directions may be on different workers, so all share one
 * table, without a lock.
 */
#pragma once

#include <stdatomic.h>

#include "packet/headers.h"
#include "tables/routes.h"

enum mss_direction { TO_PEER, FROM_PEER };

struct mss_session_key {
    union address host, peer;
    const struct vrf *vrf;
    uint64_t ports;
};

struct __rte_cache_aligned mss_session {
    struct mss_session_key key;
    /* By direction: what its receiver asked for, or 0 until that end's SYN has passed. */
    _Atomic uint16_t mss[2];
    atomic_bool is_finished[2];
    _Atomic uint8_t merge_place; /* a hint, for ip/merge.c */
    _Atomic uint64_t expires_at;
};

extern _Atomic unsigned mss_session_count;

static inline bool mss_sessions_exist(void)
{
    return atomic_load_explicit(&mss_session_count, memory_order_relaxed) > 0;
}

static inline enum mss_direction mss_direction_reverse(enum mss_direction direction)
{
    return direction == TO_PEER ? FROM_PEER : TO_PEER;
}

int mss_sessions_init(void);

struct mss_session *mss_session_find(const struct vrf *vrf, const struct headers *headers,
                                     enum mss_direction direction);
/* NULL when the table is full: a live flow is never pushed out, since its host relies on our cutting. */
struct mss_session *mss_session_add(const struct vrf *vrf, const struct headers *headers,
                                    enum mss_direction direction);
void mss_session_remove(struct mss_session *session);

/* Keeps the flow alive, for less long while it opens or once it closes. */
void mss_session_refresh(struct mss_session *session, const struct headers *headers,
                         enum mss_direction direction);

/* Looks through a part of the table. For one worker only. */
void mss_sessions_expire_some(void);

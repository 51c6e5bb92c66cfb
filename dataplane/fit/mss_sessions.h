/*
 * An MSS session records the MSS that each end of a TCP connection really asked for, under `mss: translate`.
 * The "host" is the end on Ethernet, and the "peer" is the end on InfiniBand.
 *
 * The two directions may be on different workers, so all workers share one table, without a lock.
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
    /* Each direction has the MSS that its receiver asked for, or 0 until that end's SYN has passed. */
    _Atomic uint16_t mss[2];
    atomic_bool is_finished[2];
    _Atomic uint8_t merge_place; /* merge.c last kept the session's open segment at this index. */
    _Atomic uint64_t expires_at;
};

extern _Atomic unsigned mss_session_count;

static inline bool mss_sessions_exist(void)
{
    return atomic_load_explicit(&mss_session_count, memory_order_relaxed) > 0;
}

/* The sessions are also counted by a hash of their two hosts, so that other TCP can stay on the fast path. */
extern _Atomic uint32_t mss_sessions_by_hosts[UINT16_MAX + 1];

/* The arguments are the last words of the hosts' addresses, in either order. */
static inline _Atomic uint32_t *mss_sessions_between(rte_be32_t one, rte_be32_t other)
{
    return &mss_sessions_by_hosts[(uint16_t)rte_be_to_cpu_32(one ^ other)];
}

static inline bool mss_sessions_may_join(rte_be32_t one, rte_be32_t other)
{
    return atomic_load_explicit(mss_sessions_between(one, other), memory_order_relaxed) > 0;
}

static inline enum mss_direction mss_direction_reverse(enum mss_direction direction)
{
    return direction == TO_PEER ? FROM_PEER : TO_PEER;
}

int mss_sessions_init(void);

struct mss_session *mss_session_find(const struct vrf *vrf, const struct headers *headers,
                                     enum mss_direction direction);
/* Returns NULL if the table is full. A live session is never evicted, because its host relies on cutting. */
struct mss_session *mss_session_add(const struct vrf *vrf, const struct headers *headers,
                                    enum mss_direction direction);
void mss_session_remove(struct mss_session *session);

/* Renews the session's timeout, which is short during the handshake and after the connection closes. */
void mss_session_refresh(struct mss_session *session, const struct headers *headers,
                         enum mss_direction direction);

/* Removes the expired sessions in the next part of the table. Only one worker may call this. */
void mss_sessions_expire_some(void);

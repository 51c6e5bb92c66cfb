/*
 * The receive rings of UD queue pairs. Each worker has its own ring on a port.
 *
 * A ring is either one queue pair's own receive queue, or an SRQ that the partitions of a port share. The
 * first is faster, since its receives complete in order and need no lock. With the second, a further link
 * needs no buffers, and gives the worker nothing more to poll.
 */
#pragma once

#include "ipoib/adapter.h"

enum { RECEIVER_BITS = 10 };

struct receiver {
    uint32_t qpn;
    uint16_t link, tally;
};

struct __rte_cache_aligned datagram_ring {
    struct ibv_cq *completions;
    struct ibv_srq *shared_queue; /* This is NULL unless the ring is shared. */
    struct datagram_port *owner;  /* This is NULL if it is. */
    struct adapter_queues *adapter;
    uint32_t size, posted, completed;
    uint32_t since_caught_up; /* This many packets have come since a poll last left none behind. */
    uint32_t catch_ups;       /* So many polls have left none behind. */
    unsigned port_count;      /* The worker polls the ring for so many ports. */
    uint64_t shallow_until;
    struct rte_mbuf **slots;
    uint16_t
        *unposted; /* A shared ring's receives complete in any order, so this stack has its free slots. */
    /* This list of work requests is built once. Only its addresses and slots change for each post. */
    struct ibv_recv_wr requests[RECEIVE_BATCH];
    struct ibv_sge buffers[RECEIVE_BATCH];
    /* A shared ring caches its queue pairs here, so that hundreds of them still fit the CPU's first cache. */
    struct receiver receivers[1 << RECEIVER_BITS];
};

struct datagram_rings {
    unsigned port_count;
    struct datagram_ring of[]; /* There is one for each worker. */
};

/*
 * The workers in `seated` get rings of `size` slots, and the others smaller ones. Without an owner, the rings
 * are shared. Returns NULL on failure.
 */
struct datagram_rings *rings_create(struct adapter *adapter, struct datagram_port *owner, worker_set seated,
                                    uint32_t size);
/* Their queue pairs must have been destroyed. */
void rings_destroy(struct datagram_rings *rings);

/* Frees the buffers of a ring that is not shared, after its queue pair has been reset. */
void ring_empty(struct datagram_ring *ring);

static inline struct receiver *ring_receiver(struct datagram_ring *ring, uint32_t qpn)
{
    /* This is Fibonacci hashing, which spreads numbers evenly whatever their stride. */
    return &ring->receivers[qpn * 0x9e3779b9U >> (32 - RECEIVER_BITS)];
}

/* Returns the top of a shared ring's stack of free slots. */
static inline uint16_t *ring_unposted_end(const struct datagram_ring *ring)
{
    return &ring->unposted[ring->size - (ring->posted - ring->completed)];
}

#include "ipoib/rings.h"

#include <stdlib.h>

#include <rte_malloc.h>

#include "base/failure.h"
#include "ipoib/wire.h"

static_assert(DATAGRAM_RECEIVES_MAX <= UINT16_MAX, "a slot's number takes two bytes");

static int share(struct datagram_ring *ring, struct ibv_pd *domain)
{
    struct ibv_srq_init_attr wanted = {.attr = {.max_wr = ring->size, .max_sge = 1}};

    ring->unposted = calloc(ring->size, sizeof(*ring->unposted));
    if (!ring->unposted)
        return FAIL("no memory is left");
    for (unsigned slot = 0; slot < ring->size; slot++)
        ring->unposted[slot] = ring->size - 1 - slot;
    ring->shared_queue = ibv_create_srq(domain, &wanted);
    return ring->shared_queue ? 0 : FAIL("cannot make a shared receive queue: %m");
}

static int create(struct datagram_ring *ring, struct ibv_pd *domain)
{
    for (unsigned i = 0; i < RECEIVE_BATCH; i++) {
        ring->buffers[i] =
            (struct ibv_sge){0, GRH_SIZE + IPOIB_HEADER + DATAGRAM_MTU_MAX, ring->adapter->key};
        ring->requests[i] = (struct ibv_recv_wr){0, i + 1 < RECEIVE_BATCH ? &ring->requests[i + 1] : NULL,
                                                 &ring->buffers[i], 1};
    }
    ring->slots = (struct rte_mbuf **)calloc(ring->size, sizeof(struct rte_mbuf *));
    if (!ring->slots)
        return FAIL("no memory is left");
    ring->completions = adapter_create_cq(ring->adapter, (int)ring->size);
    if (!ring->completions)
        return FAIL("cannot make a completion queue: %m");
    return ring->owner ? 0 : share(ring, domain);
}

struct datagram_rings *rings_create(struct adapter *adapter, struct datagram_port *owner, worker_set seated,
                                    uint32_t size)
{
    struct datagram_rings *rings =
        rte_zmalloc("rings", sizeof(*rings) + worker_count * sizeof(*rings->of), 0);
    int error = 0;

    if (!rings) {
        failure_set("no hugepage memory is left");
        return NULL;
    }
    for (unsigned worker = 0; worker < worker_count && !error; worker++) {
        struct datagram_ring *ring = &rings->of[worker];

        ring->owner = owner;
        ring->adapter = &adapter->queues[worker];
        ring->size = seated & worker_bit(worker) ? size : size / SPARE_RING_DIVISOR;
        node_prefer_memory_of(worker);
        error = create(ring, adapter->domain);
    }
    node_prefer_own_memory();
    if (!error)
        return rings;
    rings_destroy(rings);
    return NULL;
}

static void destroy_shared_queue(struct datagram_ring *ring)
{
    ibv_destroy_srq(ring->shared_queue);
    for (const uint16_t *slot = ring->unposted; slot < ring_unposted_end(ring); slot++)
        ring->slots[*slot] = NULL;
    for (unsigned slot = 0; slot < ring->size; slot++)
        if (ring->slots[slot])
            rte_mbuf_raw_free(ring->slots[slot]);
}

void rings_destroy(struct datagram_rings *rings)
{
    for (struct datagram_ring *ring = rings->of; ring < rings->of + worker_count; ring++) {
        if (ring->shared_queue)
            destroy_shared_queue(ring);
        if (ring->completions)
            ibv_destroy_cq(ring->completions);
        free((void *)ring->slots);
        free(ring->unposted);
    }
    rte_free(rings);
}

void ring_empty(struct datagram_ring *ring)
{
    struct ibv_wc stale[BURST_MAX];

    while (ibv_poll_cq(ring->completions, BURST_MAX, stale) > 0)
        ;
    while (ring->completed != ring->posted)
        rte_mbuf_raw_free(ring->slots[ring->completed++ & (ring->size - 1)]);
    ring->posted = ring->completed = 0;
}

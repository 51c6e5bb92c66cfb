/*
 * DPDK's libraries are not built for ThreadSanitizer, so it cannot see that a buffer passes between threads
 * through a pool. This file tells it, for each buffer separately, so that no real race is hidden.
 */
#include <sanitizer/tsan_interface.h>

#include "ethernet.h"

static struct rte_mempool_ops ring;

static int enqueue(struct rte_mempool *pool, void *const *objects, unsigned count)
{
    for (unsigned i = 0; i < count; i++)
        __tsan_release(objects[i]);
    return ring.enqueue(pool, objects, count);
}

static int dequeue(struct rte_mempool *pool, void **objects, unsigned count)
{
    int error = ring.dequeue(pool, objects, count);

    for (unsigned i = 0; i < count && !error; i++)
        __tsan_acquire(objects[i]);
    return error;
}

void rte_pktmbuf_pool_init(struct rte_mempool *pool, void *layout)
{
    struct rte_mempool_ops *operations = rte_mempool_get_ops(pool->ops_index);

    if (!ring.enqueue)
        ring = *operations;
    operations->enqueue = enqueue;
    operations->dequeue = dequeue;
    REAL(rte_pktmbuf_pool_init)(pool, layout);
}

/*
 * Looks at one packet from InfiniBand every few milliseconds, on links whose hosts are spread. That is how
 * the gateway learns three things at almost no cost:
 *
 * - which peers send the most datagrams, in case a worker is overloaded;
 * - that a peer sends to another queue pair than its seat's, and must be told again (NOTICE_OFF_SEAT);
 * - that a peer sends to a host across a bridge, and so has our address for that host (NOTICE_SENDS_ACROSS).
 */
#pragma once

#include "ipoib/datagram.h"

struct sampler {
    uint64_t next_at, datagrams_at_last;
};

extern _Thread_local struct sampler sampler;

void sampler_take(const struct burst *burst, const struct adapter_queues *adapter,
                  const struct datagram_ring *ring);

/* `ring` is NULL if the burst came over connections. */
static inline void sampler_watch(const struct burst *burst, const struct adapter_queues *adapter,
                                 const struct datagram_ring *ring)
{
    if (unlikely(worker_now >= sampler.next_at) && burst->count > 0)
        sampler_take(burst, adapter, ring);
}

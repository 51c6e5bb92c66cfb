/*
 * Receives from InfiniBand on a worker. Both receive functions fill the burst, post new buffers, and return
 * the number of completions.
 */
#pragma once

#include "ipoib/connection.h"

unsigned datagram_receive(struct datagram_ring *ring, struct burst *burst);
unsigned connections_receive(struct adapter_queues *adapter, struct burst *burst);

/* Both return whether the receive queue is short of buffers. The worker must then not sleep for long. */
static inline bool datagram_is_starved(const struct datagram_ring *ring)
{
    return ring->posted - ring->completed < ring->size / 2;
}

static inline bool connections_are_starved(const struct adapter_queues *adapter)
{
    return adapter->has_connections && adapter->unposted_count > CONNECTION_RECEIVES / 2;
}

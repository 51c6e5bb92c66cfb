/*
 * A worker's receiving on InfiniBand. Each function fills the burst, posts new buffers,
 * and returns the number of completions.
 */
#pragma once

#include "ipoib/connection.h"

unsigned datagram_receive(struct link *link, struct burst *burst);
unsigned connections_receive(struct adapter_queues *adapter, struct burst *burst);

/* Whether receives are missing for want of buffers, so that the worker must not sleep for long. */
static inline bool datagram_is_starved(const struct datagram_port *port)
{
    return port->receives_posted - port->receives_completed < DATAGRAM_RECEIVES / 2;
}

static inline bool connections_are_starved(const struct adapter_queues *adapter)
{
    return adapter->unposted_count > CONNECTION_RECEIVES / 2;
}

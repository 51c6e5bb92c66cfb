/* The ports, rings and adapters that this worker polls and flushes. They change only during a visit. */
#pragma once

#include "ethernet/port.h"
#include "ipoib/datagram.h"
#include "tables/links.h"

struct sources {
    unsigned ethernet_count, ring_count, adapter_count;
    struct ethernet_queue *ethernet[LINK_MAX];
    struct datagram_ring *rings[LINK_MAX * PORT_MAX];
    struct adapter_queues *adapters[LINK_MAX * PORT_MAX];
};

extern _Thread_local struct sources sources;

/* These have the signature of a visit. The first two take an Ethernet link, and the others a datagram_port.
 */
void sources_add_link(void *link);
void sources_remove_link(void *link);
void sources_add_port(void *port);
void sources_remove_port(void *port);

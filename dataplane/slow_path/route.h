/*
 * The slow path, which can handle any IP packet. It looks up the route and the neighbour, and then sends,
 * punts, holds or drops the packet. It also caches the adjacency by which later packets take the fast path.
 */
#pragma once

#include "packet/packet.h"

/* The packet's IP header must have been checked. */
void slow_path_route(struct rte_mbuf *packet);

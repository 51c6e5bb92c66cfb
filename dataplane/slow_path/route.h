/* The long way, which can deal with any packet. Every decision and every drop is made here. */
#pragma once

#include "packet/packet.h"

/* For a checked IP packet. */
void slow_path_route(struct rte_mbuf *packet);

/* The long way, which can deal with any packet. Every decision and every drop is made here. */
#pragma once

#include "base/packet.h"

/* For a checked IP packet. */
void route(struct rte_mbuf *packet);

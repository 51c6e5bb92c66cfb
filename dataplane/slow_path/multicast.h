/*
 * Decides where a multicast or broadcast packet goes: across its bridge, to the links that have listeners, or
 * to Linux.
 */
#pragma once

#include "packet/headers.h"
#include "packet/packet.h"

void multicast_forward(struct rte_mbuf *packet, const struct headers *headers);

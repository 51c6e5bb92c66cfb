/*
 * The slow path's decisions on traffic under NAT or the firewall. Such a packet is punted to Linux, unless
 * its flow has been offloaded. offload/start.h explains how a flow gets offloaded.
 */
#pragma once

#include "ip/egress.h"
#include "netfilter/offloads.h"

/* Returns whether a punt filter selects the packet, if it would leave by `to`. */
bool must_punt(const struct rte_mbuf *packet, const struct headers *headers, const struct link *to);

/*
 * If the packet's flow is offloaded, this applies NAT, sets PACKET_OFFLOADED and updates `headers`. Returns
 * false if it has held the packet, because the offload is just starting.
 */
bool apply_offload(struct rte_mbuf *packet, struct headers *headers);

/* While this is set, the worker treats an entry that is starting as active, on the slow path. */
extern _Thread_local bool passes_starting_offloads;

/* Linux accepted the flow toward one link only, so its packets are punted again if its route has moved. */
bool offload_has_its_route(const struct offload *offload);

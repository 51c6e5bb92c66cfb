/* ICMP errors, for both families. */
#pragma once

#include "base/counters.h"
#include "base/headers.h"
#include "base/packet.h"

/* Drops the IP packet, and tells its sender why if the reason has a message and the rules allow one. */
void icmp_refuse(struct rte_mbuf *packet, enum drop_reason reason);
void icmp_refuse_too_big(struct rte_mbuf *packet, uint32_t mtu);

/* The IP header that the packet quotes, if it says unreachable, too big, time exceeded or parameter problem.
 * Otherwise NULL. */
const void *icmp_quoted_header(const struct rte_mbuf *packet, const struct headers *headers);

/* The errors made since the last call, oldest first, for routing. NULL after the last. */
struct rte_mbuf *icmp_take_error(void);

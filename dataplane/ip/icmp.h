/* ICMP errors, for both families. */
#pragma once

#include "base/counters.h"
#include "packet/headers.h"
#include "packet/packet.h"

/* Drops the IP packet, and tells its sender why if the reason has a message and the rules allow one. */
void icmp_refuse(struct rte_mbuf *packet, enum drop_reason reason);
void icmp_refuse_too_big(struct rte_mbuf *packet, uint32_t mtu);

/* The IP header that a packet of `size` contiguous bytes quotes, if it says unreachable, too big, time
 * exceeded or parameter problem. Otherwise NULL. */
void *icmp_quoted_header(const struct headers *headers, uint32_t size);

/* The errors made since the last call, oldest first, for routing. NULL after the last. */
struct rte_mbuf *icmp_take_error(void);

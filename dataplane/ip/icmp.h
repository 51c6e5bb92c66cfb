/* Makes the gateway's ICMP and ICMPv6 errors, and finds the packet that a received error quotes. */
#pragma once

#include "base/counters.h"
#include "packet/headers.h"
#include "packet/packet.h"

/*
 * Drops the IP packet. Its sender gets an ICMP error if the reason has one, and if the RFCs and the rate
 * limit allow it.
 */
void icmp_refuse(struct rte_mbuf *packet, enum drop_reason reason);
void icmp_refuse_too_big(struct rte_mbuf *packet, uint32_t mtu);

/*
 * If the packet, of `size` contiguous bytes, is an unreachable, too-big, time-exceeded or parameter-problem
 * error, returns the IP header that it quotes. Otherwise returns NULL.
 */
void *icmp_quoted_header(const struct headers *headers, uint32_t size);

/* Returns the oldest error that has not been sent yet, or NULL. The worker routes these in each round. */
struct rte_mbuf *icmp_take_error(void);

/*
 * Holds forwarded packets to their rates. A packet is judged twice, and only once each time. As it arrives,
 * before NAT, it meets the rates of its link and of its source. As it is sent, after NAT and after any wait,
 * it meets those of its egress and of its destination. So it makes no difference which way it takes between.
 *
 * Within a rate, a packet that allows it gets an ECN mark instead of being dropped.
 */
#pragma once

#include "packet/burst.h"
#include "sharing/rates.h"

enum verdict { VERDICT_PASS, VERDICT_MARKED, VERDICT_DROP };

/* Drops or marks the received packets that exceed a rate. Call it only if `rates_exist`. */
void limit_arriving(struct burst *burst);

/* The link must have `rates`. Returns false if it has dropped the packet. */
bool limit_leaving(struct rte_mbuf *packet, const struct link *link, const struct link_rates *rates);

/*
 * The fast path judges each of its packets with the first, and then calls the second. It must itself drop a
 * packet for DROP_rate_limited.
 */
enum verdict limit_judge_leaving(const struct link *link, const struct link_rates *rates, uint8_t *ip,
                                 uint32_t length);
void limit_settle(void);

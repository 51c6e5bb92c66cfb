/* Finds the heavy flows among what Linux sends. That a packet has come out shows that every rule accepts it.
 */
#pragma once

#include "packet/packet.h"
#include "packet/tuple.h"

enum { HEAVY_MAX = 256 };

/* For a checked IP packet, which stays with the caller. Returns whether it is the first to wait for
 * heavy_take(). */
bool heavy_count(const struct rte_mbuf *packet);
/* The flows found since the last call, each as its packets leave Linux. */
unsigned heavy_take(struct tuple found[HEAVY_MAX]);
/* It cannot be offloaded, so is not found again for a second. */
void heavy_postpone(const struct tuple *after);
void heavy_forget_all(void);

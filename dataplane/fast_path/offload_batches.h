/*
 * The fast path for offloaded IPv4 flows. Here a batch is a run of packets with the same next hop, which may
 * belong to different flows. A packet that does not qualify is left unchanged, and netfilter/punt.c handles
 * it on the slow path.
 */
#pragma once

#include "fast_path/batches.h"

struct offload;

/* Finds the entry that each packet probably has, and prefetches it. */
void offloads_guess(const struct burst *burst, unsigned l3_offset, struct offload **guesses);

/*
 * Applies NAT to the packets from `batch->first` on, for as long as they form one batch, and fills in the
 * rest of `batch`. The batch may be empty. Returns the number of its next hop.
 */
unsigned offloads_rewrite_batch(struct burst *burst, unsigned l3_offset, struct offload *const *guesses,
                                uint32_t generation, struct batch *batch);

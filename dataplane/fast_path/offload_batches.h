/*
 * The short way of offloaded IPv4 flows. Here a train is a run of packets with one way out, whatever their
 * flows. This only ever declines: see judged.c for the rest.
 */
#pragma once

#include "fast_path/batches.h"

struct offload;

/* For each packet, the entry that it probably has. All are being fetched when this returns. */
void offloads_guess(const struct burst *burst, unsigned l3_offset, struct offload **guesses);

/*
 * Rewrites the packets from `train->first` on that make a train, and fills in the rest of it. There may be
 * none. Returns the number of their next hop.
 */
unsigned offloads_rewrite_batch(struct burst *burst, unsigned l3_offset, struct offload *const *guesses,
                                uint32_t generation, struct batch *batch);

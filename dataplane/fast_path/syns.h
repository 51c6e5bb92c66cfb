/* The fast path's stage for SYNs, which clamps their MSS. It leaves `mss: translate` to the slow path. */
#pragma once

#include "fast_path/pipeline.h"

/*
 * The adjacencies of these SYNs must have been looked up. Each that has an output is either clamped and taken
 * out of the pipeline's `syns`, or made ineligible.
 */
void clamp_syns(struct pipeline *pipeline, packet_set syns);

/*
 * The stage for offloaded flows, which counts their packets and applies their NAT. It leaves any other packet
 * unchanged, and netfilter/punt.c makes the same decision again on the slow path.
 */
#pragma once

#include "fast_path/pipeline.h"

void rewrite_offloaded(struct pipeline *pipeline);

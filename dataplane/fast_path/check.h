/*
 * The fast path's first stage, which checks the IP headers of a burst. Nothing is dropped here: ip/check.c
 * checks each ineligible packet again, and drops the bad ones.
 *
 * ICMPv6 is never eligible, because it may be neighbour discovery, which a bridge must relay.
 */
#pragma once

#include "fast_path/pipeline.h"

/* Fills in the pipeline's first four arrays, `eligible`, `multicast`, `ipv6`, `tcp`, `syns` and `links`. */
typedef void header_check(struct pipeline *pipeline);

header_check check_plainly;

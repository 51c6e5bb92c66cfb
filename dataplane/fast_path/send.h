/* The fast path's last stage, which lowers the TTL, writes the link header and queues the packet. */
#pragma once

#include "fast_path/pipeline.h"

/*
 * Sends packets that have this output, in order, and returns those that it has taken. The others are
 * unchanged, because a queue has no room for the first of them.
 */
packet_set send_to_output(struct pipeline *pipeline, packet_set packets, uint16_t output);

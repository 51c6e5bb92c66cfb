/* The stages that find each eligible packet's route, its next hop among several, and its adjacency. */
#pragma once

#include "fast_path/pipeline.h"

/* Fills in `hops`. Returns the packets that a host route has also given their adjacency and output. */
packet_set look_up_routes(struct pipeline *pipeline);

/* Replaces each multipath route in `hops` by the next hop for the packet's flow. */
void choose_next_hops(struct pipeline *pipeline, packet_set packets);

/* Fills in `adjacencies` and `outputs`. Without an adjacency that it fits, a packet gets OUTPUT_NONE. */
void look_up_adjacencies(struct pipeline *pipeline, packet_set packets);

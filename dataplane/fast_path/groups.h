/* The stage for multicast. It takes the packets that go whole to one link, and so need no copy. */
#pragma once

#include "fast_path/pipeline.h"

/* Fills in the adjacency and the output of each of these multicast packets that it takes. */
void look_up_groups(struct pipeline *pipeline, packet_set packets);

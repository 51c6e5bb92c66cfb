/* The stages that take packets off the fast path, because some setting wants a closer look at them. */
#pragma once

#include "fast_path/pipeline.h"

/* Excludes the packets of blocked links, and those that fail a link's reverse path check. */
void screen_by_link(struct pipeline *pipeline);

/* Excludes TCP between two hosts that may have an MSS session. */
void screen_mss_sessions(struct pipeline *pipeline);

/* Excludes packets that a punt filter must see. It needs their routes. */
void screen_punted(struct pipeline *pipeline);

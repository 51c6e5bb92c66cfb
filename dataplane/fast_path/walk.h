/* The look-up of several packets' routes in one trie. */
#pragma once

#include "fast_path/pipeline.h"

/* Fills in `hops` for these packets, which are all of the trie's family. */
typedef void trie_walks(struct pipeline *pipeline, packet_set packets, const struct trie *trie, bool is_ipv6);

trie_walks walk_plainly;

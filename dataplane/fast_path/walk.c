#include "fast_path/walk.h"

void walk_plainly(struct pipeline *pipeline, packet_set packets, const struct trie *trie, bool is_ipv6)
{
    PACKET_FOREACH (place, packets)
        pipeline->hops[place] = trie_find(trie, ip_destination_bytes(pipeline->ips[place], is_ipv6));
}

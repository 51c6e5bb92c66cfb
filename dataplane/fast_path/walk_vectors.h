/* The look-up of walk.c. The whole burst descends level by level, so that its cache misses overlap. */
#pragma once

#include "fast_path/vectors.h"

enum { VECTORS = BURST_MAX / LANES };

/* IPv6 addresses tend to share their first bytes, and then one load is much faster than a gather. */
VECTOR_FUNCTION words read_entries(lanes wanted, trie_entry *base, words places, words otherwise,
                                   bool is_ipv6)
{
    if (is_ipv6 && set_of(wanted) & 1 && !set_of(wanted & ~equal(places, places[0])))
        return choose(wanted, (uint32_t)trie_read(base + (int32_t)places[0]) + (words){0}, otherwise);
    return gather(wanted, base, places, otherwise);
}

VECTOR_FUNCTION void walk_family(struct pipeline *pipeline, packet_set packets, const struct trie *trie,
                                 bool is_ipv6)
{
    const uint32_t fallback = atomic_load_explicit(&trie->fallback, memory_order_acquire);
    const unsigned vectors = (pipeline->burst->count + LANES - 1) / LANES;
    struct quad addresses[VECTORS];
    words entries[VECTORS];

    for (unsigned i = 0; i < vectors; i++) {
        if (is_ipv6)
            addresses[i] = words_at(&pipeline->ips[i * LANES], offsetof(struct rte_ipv6_hdr, dst_addr));
        else
            addresses[i].at[0] = *(words *)&pipeline->hosts[i * LANES];
        entries[i] = read_entries(lanes_of(packets >> i * LANES), trie->root, addresses[i].at[0] & LOW_HALF,
                                  (words){0}, is_ipv6);
    }
    for (unsigned byte = 2, is_unfinished = true; is_unfinished; byte++) {
        is_unfinished = false;
        for (unsigned i = 0; i < vectors; i++) {
            const lanes leads_on = lanes_greater((words){0}, entries[i]);

            if (!set_of(leads_on))
                continue;
            entries[i] = read_entries(leads_on, trie_nodes_end,
                                      entries[i] + (addresses[i].at[byte / 4] >> byte % 4 * 8 & LOW_BYTE),
                                      entries[i], is_ipv6);
            is_unfinished = true;
        }
    }
    for (unsigned i = 0; i < vectors; i++) {
        words *hops = (words *)&pipeline->hops[i * LANES];

        *hops = choose(lanes_of(packets >> i * LANES),
                       choose(equal(entries[i], 0), fallback + (words){0}, entries[i]), *hops);
    }
}

static TARGET void walk_vectors(struct pipeline *pipeline, packet_set packets, const struct trie *trie,
                                bool is_ipv6)
{
    if (is_ipv6)
        walk_family(pipeline, packets, trie, true);
    else
        walk_family(pipeline, packets, trie, false);
}

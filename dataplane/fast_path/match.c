#include "fast_path/match.h"

packet_set match_plainly(struct pipeline *pipeline, const struct adjacencies *table, bool has_routes)
{
    packet_set found = 0;

    pipeline->on_link = 0;
    for (size_t place = 0; place < pipeline->burst->count; place++) {
        const uint32_t hop = has_routes ? pipeline->hops[place] : HOP_ON_LINK;
        const uint32_t scope = host_scope(pipeline->vrfs[place], pipeline->ipv6 & packet_bit(place));
        const uint32_t word = pipeline->hosts[place];
        const struct adjacency *adjacency = &table->entries[adjacency_place(hop, scope, word)];
        const bool is_hit = adjacency->key == adjacency_key(table->epoch, hop, scope, word) &&
                            (!has_routes || adjacency->hop == (uint16_t)hop) &&
                            pipeline->lengths[place] <= adjacency->mtu;

        if (!has_routes)
            pipeline->hops[place] = adjacency->hop;
        pipeline->adjacencies[place] = adjacency;
        pipeline->outputs[place] = is_hit ? adjacency->output : OUTPUT_NONE;
        pipeline->on_link |= hop & HOP_ON_LINK ? packet_bit(place) : 0;
        found |= (packet_set)(pipeline->outputs[place] != OUTPUT_NONE) << place;
    }
    return found;
}

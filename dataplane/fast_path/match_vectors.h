/* The look-up of match.c, for LANES packets at once. */
#pragma once

#include "fast_path/vectors.h"

static_assert(offsetof(struct adjacency, key) == 16 && offsetof(struct adjacency, hop) == 24 &&
                  offsetof(struct adjacency, mtu) == 26 && offsetof(struct adjacency, endpoint_mtu) == 28,
              "the second half of an adjacency is read as four words");

VECTOR_FUNCTION packet_set match_lanes(struct pipeline *pipeline, unsigned first,
                                       const struct adjacencies *table, bool has_routes)
{
    const words hosts = *(words *)&pipeline->hosts[first], vrf = *(words *)&pipeline->vrfs[first];
    const words scopes = choose(lanes_of(pipeline->ipv6 >> first), vrf | KEY_IPV6, vrf);
    const words hops = has_routes ? *(words *)&pipeline->hops[first] : HOP_ON_LINK + (words){0};
    const lanes is_host = has_bits(hops, HOP_ON_LINK, HOP_ON_LINK);
    const words host_places = (number_in(hosts >> 16) + (hosts + 3 * scopes) * HOST_SPREAD) & LOW_HALF;
    const words places =
        has_routes ? choose(is_host, host_places, HOST_ADJACENCIES + hops % NEXT_HOP_MAX) : host_places;

    store_pointers(&pipeline->adjacencies[first], table->entries,
                   places * (uint32_t)sizeof(struct adjacency));
    /* Without this, the compiler would extract each pointer from the vectors, which is slower than a load. */
    rte_compiler_barrier();

    const struct quad row =
        words_at((uint8_t *const *)&pipeline->adjacencies[first], offsetof(struct adjacency, key));
    const words flags = scopes | (hops & HOP_MULTIPATH) / (HOP_MULTIPATH / KEY_MULTIPATH);
    const words key_low = table->epoch | (has_routes ? choose(is_host, flags, (words){0}) : flags);
    const words key_high = has_routes ? choose(is_host, hosts, (words){0}) : hosts;
    const words difference = (row.at[0] ^ key_low) | (row.at[1] ^ key_high) |
                             (has_routes ? (row.at[2] ^ hops) & LOW_HALF : (words){0});
    const lanes is_hit =
        equal(difference, 0) & ~lanes_greater(*(words *)&pipeline->lengths[first], row.at[2] >> 16);
    const words outputs = choose(is_hit, row.at[3] >> (32 - OUTPUT_BITS), OUTPUT_NONE + (words){0});

    if (has_routes)
        pipeline->on_link |= set_of(is_host) << first;
    else
        *(words *)&pipeline->hops[first] = row.at[2] & LOW_HALF;
    store_low_halves(&pipeline->outputs[first], outputs);
    return set_of(lanes_greater(outputs, OUTPUT_NONE + (words){0})) << first;
}

static TARGET packet_set match_vectors(struct pipeline *pipeline, const struct adjacencies *table,
                                       bool has_routes)
{
    const unsigned count = pipeline->burst->count;
    packet_set found = 0;

    pipeline->on_link = has_routes ? 0 : all_packets(pipeline->burst);
    for (unsigned first = 0; first < count; first += LANES)
        found |= has_routes ? match_lanes(pipeline, first, table, true)
                            : match_lanes(pipeline, first, table, false);
    return found & all_packets(pipeline->burst);
}

#include "fast_path/lookup.h"

#include "fast_path/versions.h"
#include "ip/multipath.h"

/* Returns the eligible packets for which the bulk look-up has found an output. */
static packet_set match(struct pipeline *pipeline, bool has_routes)
{
    const struct adjacencies *table = adjacencies;
    packet_set found = version_for(pipeline)->match(pipeline, table, has_routes) & pipeline->eligible;

    /* A key has room for only a part of an IPv6 address, so this compares the whole. */
    PACKET_FOREACH (place, found & pipeline->ipv6 & pipeline->on_link) {
        if (likely(address_equal(table->ipv6_hosts[pipeline->adjacencies[place] - table->entries],
                                 address_from_ipv6(ip_destination_bytes(pipeline->ips[place], true)))))
            continue;
        pipeline->outputs[place] = OUTPUT_NONE;
        found &= ~packet_bit(place);
    }
    return found;
}

static void note_vrfs(struct pipeline *pipeline)
{
    if (!pipeline->vrf) {
        /* Reading the number from the VRF would cost each packet another cache line. */
        PACKET_FOREACH (place, pipeline->eligible)
            pipeline->vrfs[place] = pipeline_link(pipeline, place)->vrf - vrfs;
        return;
    }

    const uint32_t number = pipeline->vrf->number;
    for (size_t place = 0; place < BURST_MAX; place++)
        pipeline->vrfs[place] = number;
}

static void walk_tries(struct pipeline *pipeline, packet_set packets, bool is_ipv6)
{
    if (packets && pipeline->vrf) {
        version_for(pipeline)->walk(pipeline, packets, &pipeline->vrf->tries[is_ipv6], is_ipv6);
        return;
    }
    PACKET_FOREACH (place, packets)
        pipeline->hops[place] = trie_find(&pipeline_link(pipeline, place)->vrf->tries[is_ipv6],
                                          ip_destination_bytes(pipeline->ips[place], is_ipv6));
}

__rte_noinline packet_set look_up_routes(struct pipeline *pipeline)
{
    note_vrfs(pipeline);

    bool *is_behind_routers = &pipeline->is_behind_routers[pipeline_link(pipeline, 0)->number];
    /* For destinations behind routers, trying the host routes would only cost cache misses. */
    const packet_set found = *is_behind_routers ? 0 : match(pipeline, false);
    const packet_set rest = pipeline->eligible & ~found;

    if (!rest)
        return found;
    walk_tries(pipeline, rest & ~pipeline->ipv6, false);
    walk_tries(pipeline, rest & pipeline->ipv6, true);
    *is_behind_routers = !(pipeline->hops[first_packet(pipeline->eligible)] & HOP_ON_LINK);
    return found;
}

/* A router that has an adjacency is alive. Any other next hop is left to the slow path's choice. */
static __rte_noinline uint32_t choose_with_care(struct pipeline *pipeline, size_t place,
                                                const struct next_hop *multipath, unsigned bucket)
{
    bool is_detour;
    const struct next_hop *hop = multipath_choose_for(multipath, NULL, bucket, &is_detour);

    pipeline->detoured |= (packet_set)is_detour << place;
    return next_hop_value(hop) | HOP_MULTIPATH;
}

static __rte_always_inline void choose_in_family(struct pipeline *pipeline, packet_set packets, bool is_ipv6)
{
    const struct adjacency *routers = &adjacencies->entries[HOST_ADJACENCIES];

    PACKET_FOREACH (place, packets) {
        if (!(pipeline->hops[place] & HOP_MULTIPATH))
            continue;

        const struct next_hop *multipath = &next_hops[hop_number(pipeline->hops[place])];
        const unsigned bucket = multipath_bucket(pipeline->ips[place], pipeline->lengths[place], is_ipv6);
        const uint32_t number = multipath->members->members[multipath->members->buckets[bucket]].number;

        pipeline->hops[place] =
            likely(routers[number].output) ? number : choose_with_care(pipeline, place, multipath, bucket);
    }
}

void choose_next_hops(struct pipeline *pipeline, packet_set packets)
{
    choose_in_family(pipeline, packets & ~pipeline->ipv6, false);
    choose_in_family(pipeline, packets & pipeline->ipv6, true);
}

__rte_noinline void look_up_adjacencies(struct pipeline *pipeline, packet_set packets)
{
    PACKET_FOREACH (place, packets & ~match(pipeline, true)) {
        const struct adjacency *adjacency = adjacency_search(
            pipeline_link(pipeline, place)->vrf, pipeline->hops[place], ip_destination(pipeline->ips[place]));

        pipeline->adjacencies[place] = adjacency;
        pipeline->outputs[place] =
            pipeline->lengths[place] <= adjacency->mtu ? adjacency->output : OUTPUT_NONE;
    }
}

#include "control/report.h"

#include "control/connections.h"
#include "control/links.h"
#include "control/peers.h"
#include "ethernet/port.h"
#include "ip/flows.h"
#include "ip/hold.h"
#include "tables/groups.h"
#include "tables/neighbours.h"
#include "tables/routes.h"
#include "worker/worker.h"

void get_state(struct call *call)
{
    AUTO_JSON link_list = links_describe();
    AUTO_JSON peer_list = peers_describe();
    AUTO_JSON group_list = groups_describe();
    AUTO_JSON connection_list = connections_describe();

    sd_json_buildo(&call->reply, JSON_LIST("links", link_list), JSON_LIST("peers", peer_list),
                   JSON_LIST("groups", group_list), JSON_LIST("connections", connection_list));
}

struct snapshot {
    struct counters counters;
    unsigned held_packets, flows, free_buffers, free_tails;
};

static void take_snapshot(void *snapshot)
{
    *(struct snapshot *)snapshot =
        (struct snapshot){counters, holds_packet_count(), flow_count, rte_mempool_avail_count(pools.heads),
                          rte_mempool_avail_count(pools.tails)};
}

/* The sums of the worker's counters and ours, by name. */
static sd_json_variant *add_up(const struct counter_name *names, const uint64_t *workers,
                               const uint64_t *ours, unsigned count, sd_json_variant **descriptions)
{
    sd_json_variant *sums = NULL;

    for (unsigned i = 0; i < count; i++) {
        sd_json_variant_set_field_unsigned(&sums, names[i].name, workers[i] + ours[i]);
        sd_json_variant_set_field_string(descriptions, names[i].name, names[i].description);
    }
    return sums;
}

static sd_json_variant *describe_traffic(const struct counters *workers)
{
    sd_json_variant *by_link = NULL;

    sd_json_build(&by_link, SD_JSON_BUILD_EMPTY_OBJECT);
    LINK_FOREACH (link) {
        const struct traffic *traffic = &workers->links[link->number];
        bool is_ethernet = link->kind == LINK_ETHERNET;

        sd_json_variant_set_fieldbo(
            &by_link, link->name, JSON_NUMBER("rx_packets", traffic->rx_packets),
            JSON_NUMBER("rx_bytes", traffic->rx_bytes), JSON_NUMBER("tx_packets", traffic->tx_packets),
            JSON_NUMBER("tx_bytes", traffic->tx_bytes),
            SD_JSON_BUILD_PAIR_CONDITION(
                is_ethernet, "rx_missed",
                SD_JSON_BUILD_UNSIGNED(is_ethernet ? ethernet_frames_lost(link->ethernet) : 0)));
    }
    return by_link;
}

void get_counters(struct call *call)
{
    struct snapshot workers;

    worker_call(take_snapshot, &workers);

    AUTO_JSON descriptions = NULL;
    AUTO_JSON traffic = describe_traffic(&workers.counters);
    AUTO_JSON drops =
        add_up(drop_names, workers.counters.drops, counters.drops, DROP_REASON_COUNT, &descriptions);
    AUTO_JSON events =
        add_up(event_names, workers.counters.events, counters.events, EVENT_COUNT, &descriptions);
    sd_json_buildo(
        &call->reply, SD_JSON_BUILD_PAIR_VARIANT("links", traffic),
        SD_JSON_BUILD_PAIR_VARIANT("drops", drops), SD_JSON_BUILD_PAIR_VARIANT("events", events),
        SD_JSON_BUILD_PAIR_VARIANT("descriptions", descriptions),
        SD_JSON_BUILD_PAIR_OBJECT(
            "gauges", JSON_NUMBER("free_buffers", workers.free_buffers),
            JSON_NUMBER("free_large_buffers", workers.free_tails),
            JSON_NUMBER("held_packets", workers.held_packets), JSON_NUMBER("translated_flows", workers.flows),
            JSON_NUMBER("routes", default_vrf.routes.count), JSON_NUMBER("neighbours", neighbours.count),
            JSON_NUMBER("peers", peers.count), JSON_NUMBER("groups", groups.count),
            JSON_NUMBER("connections", connections_count(NULL))));
}

#include "methods/report.h"

#include "base/clock.h"
#include "ethernet/port.h"
#include "fit/mss_sessions.h"
#include "ip/hold.h"
#include "methods/connections.h"
#include "methods/links.h"
#include "methods/multicast.h"
#include "methods/netfilter.h"
#include "methods/peers.h"
#include "netfilter/offloads.h"
#include "packet/inbox.h"
#include "tables/groups.h"
#include "tables/neighbours.h"
#include "tables/routes.h"
#include "worker/worker.h"

static sd_json_variant *describe_cpus(void)
{
    sd_json_variant *list = NULL;

    for (unsigned lcore = 0; lcore <= worker_count; lcore++) {
        rte_cpuset_t allowed = rte_lcore_cpuset(lcore);
        unsigned cpu = 0;

        while (!CPU_ISSET(cpu, &allowed))
            cpu++;
        sd_json_variant_append_arrayb(&list, SD_JSON_BUILD_UNSIGNED(cpu));
    }
    return list;
}

void get_state(struct call *call)
{
    AUTO_JSON cpu_list = describe_cpus();
    AUTO_JSON link_list = links_describe();
    AUTO_JSON peer_list = peers_describe();
    AUTO_JSON group_list = groups_describe();
    AUTO_JSON listener_list = listeners_describe();
    AUTO_JSON connection_list = connections_describe();

    sd_json_buildo(&call->reply, JSON_LIST("links", link_list), JSON_LIST("peers", peer_list),
                   JSON_LIST("groups", group_list), JSON_LIST("connections", connection_list),
                   JSON_LIST("listeners", listener_list), JSON_LIST("cpus", cpu_list),
                   JSON_NUMBER("buffers", pools.heads->size),
                   JSON_STRING("netfilter_state", netfilter_saved_state()));
}

struct snapshot {
    struct counters counters;
    unsigned held_packets, packets_between_workers, free_buffers, free_tails;
    uint64_t forwarded[WORKER_MAX], slow_path[WORKER_MAX], busy_cycles[WORKER_MAX];
};

static void add_counters(struct counters *sums)
{
    for (size_t i = 0; i < sizeof(counters) / sizeof(uint64_t); i++)
        ((uint64_t *)sums)[i] += ((const uint64_t *)&counters)[i];
}

static void add_to_snapshot(void *argument)
{
    struct snapshot *snapshot = argument;

    add_counters(&snapshot->counters);
    snapshot->forwarded[this_worker] = counters.events[EVENT_forwarded];
    snapshot->slow_path[this_worker] = counters.slow_path_packets;
    snapshot->busy_cycles[this_worker] = counters.busy_cycles;
    snapshot->held_packets += holds_packet_count();
    snapshot->packets_between_workers += inbox_backlog();
    snapshot->free_buffers = rte_mempool_avail_count(pools.heads);
    snapshot->free_tails = rte_mempool_avail_count(pools.tails);
}

static sd_json_variant *by_name(const struct counter_name *names, const uint64_t *values, unsigned count,
                                sd_json_variant **descriptions)
{
    sd_json_variant *named = NULL;

    for (unsigned i = 0; i < count; i++) {
        sd_json_variant_set_field_unsigned(&named, names[i].name, values[i]);
        sd_json_variant_set_field_string(descriptions, names[i].name, names[i].description);
    }
    return named;
}

static sd_json_variant *describe_workers(const struct snapshot *snapshot)
{
    sd_json_variant *list = NULL;

    for (unsigned worker = 0; worker < worker_count; worker++)
        sd_json_variant_append_arraybo(
            &list, JSON_NUMBER("forwarded", snapshot->forwarded[worker]),
            JSON_NUMBER("slow_path", snapshot->slow_path[worker]),
            JSON_NUMBER("busy_us", snapshot->busy_cycles[worker] / (rte_get_tsc_hz() / US_PER_S)));
    return list;
}

static sd_json_variant *describe_traffic(const struct counters *workers)
{
    sd_json_variant *by_link = NULL;

    sd_json_build(&by_link, SD_JSON_BUILD_EMPTY_OBJECT);
    LINK_FOREACH (link) {
        const struct traffic *traffic = &workers->links[link->number];
        bool is_ethernet = link->kind == LINK_ETHERNET;

        if (link->kind == LINK_BRIDGE) /* A bridge's traffic is counted on its members. */
            continue;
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
    struct snapshot workers = {0};

    workers_inspect(add_to_snapshot, &workers);
    add_counters(&workers.counters);

    AUTO_JSON descriptions = NULL;
    AUTO_JSON worker_list = describe_workers(&workers);
    AUTO_JSON traffic = describe_traffic(&workers.counters);
    AUTO_JSON drops = by_name(drop_names, workers.counters.drops, DROP_REASON_COUNT, &descriptions);
    AUTO_JSON events = by_name(event_names, workers.counters.events, EVENT_COUNT, &descriptions);
    sd_json_buildo(
        &call->reply, SD_JSON_BUILD_PAIR_VARIANT("links", traffic),
        SD_JSON_BUILD_PAIR_VARIANT("drops", drops), SD_JSON_BUILD_PAIR_VARIANT("events", events),
        SD_JSON_BUILD_PAIR_VARIANT("descriptions", descriptions), JSON_LIST("workers", worker_list),
        SD_JSON_BUILD_PAIR_OBJECT(
            "gauges", JSON_NUMBER("free_buffers", workers.free_buffers),
            JSON_NUMBER("free_large_buffers", workers.free_tails),
            JSON_NUMBER("held_packets", workers.held_packets),
            JSON_NUMBER("packets_between_workers", workers.packets_between_workers),
            JSON_NUMBER("translated_flows", mss_session_count), JSON_NUMBER("offloads", offloads.count),
            JSON_NUMBER("routes", routes_count()), JSON_NUMBER("neighbours", neighbours.count),
            JSON_NUMBER("peers", peers.count), JSON_NUMBER("groups", groups.count),
            JSON_NUMBER("connections", connections_count(NULL))));
}

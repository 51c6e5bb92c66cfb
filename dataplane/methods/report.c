#include "methods/report.h"

#include "base/clock.h"
#include "ethernet/port.h"
#include "fit/mss_sessions.h"
#include "ip/hold.h"
#include "methods/connections.h"
#include "methods/groups.h"
#include "methods/link_reports.h"
#include "methods/multicast.h"
#include "methods/netfilter.h"
#include "methods/peers.h"
#include "methods/sflow.h"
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
                   JSON_NUMBER("buffers", pools_head_count), JSON_NUMBER("sampling", sampling_rate()),
                   JSON_STRING("netfilter_state", netfilter_saved_state()));
}

/* Each worker fills in its own, and the last is the main thread's. */
static struct snapshot {
    struct counters counters;
    int64_t inbox_balance;
    unsigned held_packets;
} snapshots[WORKER_MAX + 1];

static void take_snapshot(void *unused)
{
    snapshots[this_worker] = (struct snapshot){counters, inbox_balance(), holds_packet_count()};
}

static struct snapshot sum_of_snapshots(void)
{
    struct snapshot sum = {0};

    for (const struct snapshot *each = snapshots; each <= snapshots + worker_count; each++) {
        for (size_t i = 0; i < sizeof(counters) / sizeof(uint64_t); i++)
            ((uint64_t *)&sum.counters)[i] += ((const uint64_t *)&each->counters)[i];
        sum.inbox_balance += each->inbox_balance;
        sum.held_packets += each->held_packets;
    }
    /* The snapshots are not taken at one moment, so a packet may count as taken but not yet as given. */
    sum.inbox_balance = RTE_MAX(sum.inbox_balance, 0);
    return sum;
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

static sd_json_variant *describe_workers(void)
{
    sd_json_variant *list = NULL;

    for (const struct snapshot *each = snapshots; each < snapshots + worker_count; each++)
        sd_json_variant_append_arraybo(
            &list, JSON_NUMBER("forwarded", each->counters.events[EVENT_forwarded]),
            JSON_NUMBER("slow_path", each->counters.slow_path_packets),
            JSON_NUMBER("datagrams", each->counters.datagrams),
            JSON_NUMBER("late_datagrams", each->counters.late_datagrams),
            JSON_NUMBER("busy_us", each->counters.busy_cycles / (rte_get_tsc_hz() / US_PER_S)));
    return list;
}

#define TRAFFIC_FIELDS(traffic) \
    JSON_NUMBER("rx_packets", (traffic).rx_packets), JSON_NUMBER("rx_bytes", (traffic).rx_bytes), \
        JSON_NUMBER("tx_packets", (traffic).tx_packets), JSON_NUMBER("tx_bytes", (traffic).tx_bytes)

static struct traffic traffic_of_link(const struct counters *workers, const struct link *link)
{
    struct traffic sum = {0};

    for (unsigned slot = 0; slot < PORT_MAX; slot++) {
        const struct traffic *each = &workers->links[tally_of(link->number, slot)];

        sum = (struct traffic){sum.rx_packets + each->rx_packets, sum.rx_bytes + each->rx_bytes,
                               sum.tx_packets + each->tx_packets, sum.tx_bytes + each->tx_bytes};
    }
    return sum;
}

static void describe_port(sd_json_variant **list, const struct link *link, unsigned slot,
                          struct traffic traffic)
{
    sd_json_variant_append_arraybo(list, JSON_STRING("link", link->name), JSON_NUMBER("slot", slot),
                                   TRAFFIC_FIELDS(traffic));
}

static sd_json_variant *describe_ports(const struct counters *workers)
{
    sd_json_variant *list = NULL;

    ALL_PORTS_FOREACH (port)
        describe_port(&list, port->link, port->slot,
                      workers->links[tally_of(port->link->number, port->slot)]);
    LINK_FOREACH (link)
        for (unsigned member = 0; link->kind == LINK_ETHERNET && member < link->ethernet->bond.member_count;
             member++)
            describe_port(&list, link, member, bond_member_traffic(&link->ethernet->bond, member));
    return list;
}

static sd_json_variant *describe_traffic(const struct counters *workers)
{
    sd_json_variant *by_link = NULL;

    sd_json_build(&by_link, SD_JSON_BUILD_EMPTY_OBJECT);
    LINK_FOREACH (link) {
        const struct traffic traffic = traffic_of_link(workers, link);
        bool is_ethernet = link->kind == LINK_ETHERNET;

        if (link->kind == LINK_BRIDGE) /* A bridge's traffic is counted on its members. */
            continue;
        sd_json_variant_set_fieldbo(
            &by_link, link->name, TRAFFIC_FIELDS(traffic),
            SD_JSON_BUILD_PAIR_CONDITION(
                is_ethernet, "rx_missed",
                SD_JSON_BUILD_UNSIGNED(is_ethernet ? ethernet_frames_lost(link->ethernet) : 0)));
    }
    return by_link;
}

void get_counters(struct call *call)
{
    workers_visit(take_snapshot, NULL);
    snapshots[worker_count] = (struct snapshot){counters, inbox_balance(), 0};

    const struct snapshot workers = sum_of_snapshots();
    AUTO_JSON descriptions = NULL;
    AUTO_JSON worker_list = describe_workers();
    AUTO_JSON traffic = describe_traffic(&workers.counters);
    AUTO_JSON ports = describe_ports(&workers.counters);
    AUTO_JSON drops = by_name(drop_names, workers.counters.drops, DROP_REASON_COUNT, &descriptions);
    AUTO_JSON events = by_name(event_names, workers.counters.events, EVENT_COUNT, &descriptions);
    sd_json_buildo(
        &call->reply, SD_JSON_BUILD_PAIR_VARIANT("links", traffic), JSON_LIST("link_ports", ports),
        SD_JSON_BUILD_PAIR_VARIANT("drops", drops), SD_JSON_BUILD_PAIR_VARIANT("events", events),
        SD_JSON_BUILD_PAIR_VARIANT("descriptions", descriptions), JSON_LIST("workers", worker_list),
        SD_JSON_BUILD_PAIR_OBJECT(
            "gauges", JSON_NUMBER("free_buffers", pools_count_free(false)),
            JSON_NUMBER("free_large_buffers", pools_count_free(true)),
            JSON_NUMBER("held_packets", workers.held_packets),
            JSON_NUMBER("packets_between_workers", workers.inbox_balance),
            JSON_NUMBER("translated_flows", mss_session_count), JSON_NUMBER("offloads", offloads.count),
            JSON_NUMBER("routes", routes_count()), JSON_NUMBER("neighbours", neighbours.count),
            JSON_NUMBER("peers", peers.count), JSON_NUMBER("groups", groups.count),
            JSON_NUMBER("connections", connections_count(NULL))));
}

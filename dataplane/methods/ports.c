#include "methods/ports.h"

#include <stdlib.h>

#include <rte_version.h>

#include "base/clock.h"
#include "base/counters.h"
#include "base/log.h"
#include "control/aside.h"
#include "ethernet/device.h"
#include "ethernet/heartbeat.h"
#include "ethernet/pause.h"
#include "worker/worker.h"

/* Linux gives up on a send queue after as long. */
enum { STALL_SECONDS = 5 };

static const char *const pauses[] = {"off", "rx", "tx", "on", "auto", NULL};

#define JSON_STRING_IF(condition, name, text) \
    SD_JSON_BUILD_PAIR_CONDITION(condition, name, SD_JSON_BUILD_STRING(text))

struct opening {
    struct ethernet_options options;
    struct ethernet_port *port;
};

static void open_port(void *argument)
{
    struct opening *opening = argument;

    opening->port = ethernet_open(&opening->options);
}

struct ethernet_port *port_acquire(const struct link *link, sd_json_variant *parameters)
{
    struct opening opening = {{.device = link->device,
                               .is_under_uio = parameter_is_true(parameters, "uio"),
                               .poller = link->poller},
                              ethernet_find(link->device)};
    sd_json_variant *probes = parameter_list(parameters, "probe");
    size_t count = parameter_count_strings(probes, "probe", BOND_MEMBER_MAX);

    for (size_t i = 0; i < count; i++)
        opening.options.probes[i] = parameter_string_at(probes, i);
    if (!opening.port && !failure_pending())
        aside_run(open_port, &opening);
    return opening.port;
}

static void close_port(void *port)
{
    ethernet_close(port);
}

void port_close_if_unused(struct ethernet_port *port)
{
    if (port->link_count == 0)
        aside_run(close_port, port);
}

static sd_json_variant *describe_bond(const struct ethernet_port *port)
{
    static const char *const states[] = {"down", "waiting", "active", "failed", "silent"};
    sd_json_variant *list = NULL;

    for (unsigned member = 0; member < port->bond.member_count; member++)
        sd_json_variant_append_arrayb(
            &list, SD_JSON_BUILD_STRING(states[bond_member_state(&port->bond, port->id, member)]));
    return list;
}

void port_describe(const struct link *link, sd_json_variant **description)
{
    static const char *const reasons_to_poll[] = {"", "driver", "uio", "bond", "vectors", "missed"};
    const struct ethernet_port *port = link->ethernet;
    const enum polling polling = port->polling;
    AUTO_JSON bond = describe_bond(port);
    uint32_t speed;

    ethernet_link_state(port, &speed);
    sd_json_variant_merge_objectbo(
        description, SD_JSON_BUILD_PAIR_CONDITION(!!bond, "bond", SD_JSON_BUILD_VARIANT(bond)),
        JSON_STRING("mac", mac_text(&link->mac).text), JSON_NUMBER("max_mtu", port->max_mtu),
        JSON_STRING("driver", port->driver),
        SD_JSON_BUILD_PAIR_CONDITION(link->vlan != 0, "vlan", SD_JSON_BUILD_UNSIGNED(link->vlan)),
        JSON_NUMBER("receive_queues", port->queue_count),
        SD_JSON_BUILD_PAIR_CONDITION(speed > 0, "speed_mbps", SD_JSON_BUILD_UNSIGNED(speed)),
        JSON_STRING_IF(!!port->failure, "failure", port->failure),
        JSON_STRING_IF(polling != NOT_POLLED, "polled", reasons_to_poll[polling]),
        JSON_STRING_IF(port->pause != PAUSE_AUTO, "pause", pauses[port->pause]),
        JSON_STRING_IF(port->pause_error != 0, "pause_error", strerror(port->pause_error)));
}

static struct ethernet_port *parameter_port(sd_json_variant *parameters)
{
    const struct link *link = parameter_link(parameters, "link");

    if (link && link->kind != LINK_ETHERNET)
        failure_set("%s is not an Ethernet link", link->name);
    else if (link && link->ethernet->failure)
        failure_set("the port of %s was %s", link->name, link->ethernet->failure);
    return link && !failure_pending() ? link->ethernet : NULL;
}

struct pause_change {
    struct ethernet_port *port;
    enum pause wanted;
};

static void change_pause(void *argument)
{
    const struct pause_change *change = argument;

    pause_set(change->port, change->wanted);
}

void set_pause(struct call *call)
{
    enum pause wanted = parameter_choice(call->parameters, "pause", pauses);
    struct ethernet_port *port = parameter_port(call->parameters);

    if (!port)
        return;
    if (wanted != port->pause)
        aside_run(change_pause, &(struct pause_change){port, wanted});
    sd_json_buildo(&call->reply,
                   JSON_STRING_IF(port->pause_error != 0, "pause_error", strerror(port->pause_error)));
}

void use_next_port(struct call *call)
{
    const struct ethernet_port *port = parameter_port(call->parameters);

    if (port && !bond_use_next(&port->bond, port->id))
        failure_set("%s has no backup port with carrier", parameter_string(call->parameters, "link"));
}

static sd_json_variant *describe_counters(uint16_t id)
{
    int count = rte_eth_xstats_get_names(id, NULL, 0);
    struct rte_eth_xstat_name *names = calloc(RTE_MAX(count, 1), sizeof(*names));
    struct rte_eth_xstat *values = calloc(RTE_MAX(count, 1), sizeof(*values));
    sd_json_variant *by_name = NULL;

    sd_json_build(&by_name, SD_JSON_BUILD_EMPTY_OBJECT);
    if (count > 0 && names && values && rte_eth_xstats_get_names(id, names, count) == count &&
        rte_eth_xstats_get(id, values, count) == count)
        for (int i = 0; i < count; i++)
            sd_json_variant_set_field_unsigned(&by_name, names[i].name, values[i].value);
    free(names);
    free(values);
    return by_name;
}

static sd_json_variant *describe_devices(const struct ethernet_port *port)
{
    sd_json_variant *list = NULL;

    for (unsigned device = 0; device < ethernet_device_count(port); device++) {
        if (port->bond.failures[device]) {
            sd_json_variant_append_arraybo(&list, SD_JSON_BUILD_PAIR_EMPTY_OBJECT("counters"));
            continue;
        }

        char firmware[128];
        bool has_firmware =
            rte_eth_dev_fw_version_get(ethernet_device_id(port, device), firmware, sizeof(firmware)) == 0;
        enum pause pause = pause_in_force(port, device);
        AUTO_JSON by_name = describe_counters(ethernet_device_id(port, device));
        sd_json_variant_append_arraybo(&list, SD_JSON_BUILD_PAIR_VARIANT("counters", by_name),
                                       JSON_STRING_IF(has_firmware, "firmware", firmware),
                                       JSON_STRING_IF(pause != PAUSE_AUTO, "pause", pauses[pause]));
    }
    return list;
}

struct queue_survey {
    const struct ethernet_port *port;
    struct {
        uint64_t frames, wakeups;
        bool is_polled;
    } by_number[WORKER_MAX];
};

static void survey_own_queue(void *argument)
{
    struct queue_survey *survey = argument;
    const struct ethernet_queue *queue = &survey->port->queues[this_worker];

    if (queue->receives) {
        survey->by_number[queue->number].frames = queue->frames_received;
        survey->by_number[queue->number].wakeups = queue->wakeups.count;
        survey->by_number[queue->number].is_polled = !queue->has_interrupts;
    }
}

static sd_json_variant *describe_queues(const struct ethernet_port *port)
{
    struct queue_survey survey = {.port = port};
    sd_json_variant *list = NULL;

    workers_visit(survey_own_queue, &survey);
    for (unsigned number = 0; number < port->queue_count; number++)
        sd_json_variant_append_arraybo(&list, JSON_NUMBER("frames", survey.by_number[number].frames),
                                       JSON_NUMBER("wakeups", survey.by_number[number].wakeups),
                                       JSON_BOOLEAN("polled", survey.by_number[number].is_polled));
    return list;
}

void inspect_port(struct call *call)
{
    const struct ethernet_port *port = parameter_port(call->parameters);

    if (!port)
        return;

    AUTO_JSON devices = describe_devices(port);
    AUTO_JSON queues = describe_queues(port);
    sd_json_buildo(&call->reply, JSON_LIST("devices", devices), JSON_LIST("queues", queues),
                   JSON_STRING("dpdk", rte_version()));
}

static const char *report(const struct link *link, const char *failure)
{
    if (failure) {
        LOG_LINE(SD_ERR, "%s: a port of %s was %s", link->name, link->device, failure);
        count(EVENT_port_failures);
    }
    return failure;
}

static const char *check_members(const struct link *link)
{
    struct ethernet_port *port = link->ethernet;
    struct bond *bond = &port->bond;
    const char *failure = NULL;
    bool has_carrier = false;

    for (unsigned member = 0; member < bond->member_count; member++) {
        if (!bond->failures[member]) {
            const char *found = report(link, device_failure(bond->members[member]));

            if (found)
                bond_give_up_member(bond, port->id, member, found);
            else
                has_carrier |= bond_member_state(bond, port->id, member) != MEMBER_DOWN;
        }
        failure = failure ?: bond->failures[member];
    }
    heartbeat_check(bond, port->id);
    return has_carrier ? NULL : failure;
}

static void check_own_queue(void *port)
{
    struct ethernet_queue *queue = &((struct ethernet_port *)port)->queues[this_worker];
    bool is_stalled = queue->backlog_count > 0 && queue->frames_sent == queue->frames_sent_at_check;

    queue->stalled_checks = is_stalled ? queue->stalled_checks + 1 : 0;
    queue->frames_sent_at_check = queue->frames_sent;
}

/* A port without carrier never looks stalled, since its links are down and no frame waits for it. */
static bool has_stalled(struct ethernet_port *port)
{
    if (!port->traits->misses_resets || rte_rdtsc() < port->next_stall_check)
        return false;
    port->next_stall_check = rte_rdtsc() + milliseconds(1000);
    workers_visit(check_own_queue, port);
    for (unsigned worker = 0; worker < worker_count; worker++)
        if (port->queues[worker].stalled_checks >= STALL_SECONDS)
            return true;
    return false;
}

void port_check_devices(const struct link *link)
{
    struct ethernet_port *port = link->ethernet;

    if (port->failure)
        return;
    if (port->bond.member_count > 0)
        port->failure = check_members(link);
    else if (packet_socket_exists(&port->socket))
        port->failure = report(link, packet_socket_is_orphaned(&port->socket) ? "removed" : NULL);
    else
        port->failure = report(link, device_failure(port->id) ?: (has_stalled(port) ? "stalled" : NULL));
}

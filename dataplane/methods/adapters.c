#include "methods/adapters.h"

#include "base/log.h"
#include "control/aside.h"
#include "control/events.h"
#include "methods/connections.h"
#include "methods/fabric.h"
#include "worker/sources.h"
#include "worker/worker.h"

static const char *port_event_name(enum ibv_event_type type)
{
    static const char *const names[] = {[IBV_EVENT_PORT_ACTIVE] = "port_active",
                                        [IBV_EVENT_PORT_ERR] = "port_error",
                                        [IBV_EVENT_LID_CHANGE] = "lid_change",
                                        [IBV_EVENT_PKEY_CHANGE] = "pkey_change",
                                        [IBV_EVENT_GID_CHANGE] = "gid_change",
                                        [IBV_EVENT_SM_CHANGE] = "sm_change",
                                        [IBV_EVENT_CLIENT_REREGISTER] = "client_reregister"};

    return type < RTE_DIM(names) ? names[type] : NULL;
}

static void on_queue_pair_error(struct send_queue *queue, const char *reason)
{
    if (queue->is_connected)
        connection_on_error(connection_of(queue), reason);
    else
        queue->failure = IBV_WC_FATAL_ERR;
}

/*
 * Takes down all ports on a failed adapter. applianced then removes them and adds them again, while ports on
 * other adapters keep working.
 */
static void fail_adapter(struct adapter *adapter, const char *reason)
{
    if (adapter->has_failed)
        return;
    adapter->has_failed = true;
    /* The descriptor of a removed device stays readable, and would keep the event loop busy. */
    sd_event_source_set_enabled(adapter->async_events, SD_EVENT_OFF);
    count(EVENT_adapter_failures);
    ALL_PORTS_FOREACH (port)
        if (port->adapter == adapter)
            fabric_fail(port, reason);
}

static void handle(const struct ibv_async_event *event, struct adapter *adapter)
{
    const char *reason = ibv_event_type_str(event->event_type);

    switch (event->event_type) {
    case IBV_EVENT_QP_LAST_WQE_REACHED:
        if (((struct send_queue *)event->element.qp->qp_context)->is_connected)
            connection_on_last_receive(connection_of(event->element.qp->qp_context));
        else if (!event->element.qp->srq) /* On a shared ring, this also follows each datagram_halt(). */
            on_queue_pair_error(event->element.qp->qp_context, reason);
        break;
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
        on_queue_pair_error(event->element.qp->qp_context, reason);
        break;
    case IBV_EVENT_CQ_ERR:
    case IBV_EVENT_SRQ_ERR:
    case IBV_EVENT_DEVICE_FATAL:
        fail_adapter(adapter, reason);
        break;
    default:
        if (port_event_name(event->event_type))
            EVENT_SEND("port_changed", JSON_STRING("device", adapter->name),
                       JSON_NUMBER("port", event->element.port_num),
                       JSON_STRING("reason", port_event_name(event->event_type)));
    }
}

static int on_async_events(sd_event_source *source, int descriptor, uint32_t events, void *argument)
{
    struct adapter *adapter = argument;
    struct ibv_async_event event;

    while (ibv_get_async_event(adapter->context, &event) == 0) {
        handle(&event, adapter);
        ibv_ack_async_event(&event);
    }
    if (events & (EPOLLHUP | EPOLLERR))
        fail_adapter(adapter, "the device has been removed");
    fabric_repair();
    return 0;
}

/* Registering memory and making every worker's queues takes seconds on hardware, so these four run aside. */

struct opening {
    const char *device;
    struct link *link;
    struct datagram_options options;
    struct adapter *adapter;
    struct datagram_port *port;
};

static void open_adapter(void *argument)
{
    struct opening *opening = argument;

    opening->adapter = adapter_open(opening->device);
}

static void create_port(void *argument)
{
    struct opening *opening = argument;

    opening->port = datagram_create(opening->adapter, opening->link, &opening->options);
}

static void destroy_port(void *port)
{
    datagram_destroy(port);
}

static void close_adapter(void *adapter)
{
    adapter_close(adapter);
}

static void release_adapter(struct adapter *adapter)
{
    if (adapter->queues[0].ring_count > 0)
        return;
    sd_event_source_disable_unref(adapter->async_events);
    aside_run(close_adapter, adapter);
}

static struct adapter *acquire_adapter(const char *device, sd_event *loop)
{
    struct opening opening = {.device = device};

    ALL_PORTS_FOREACH (port)
        if (strcmp(port->adapter->name, device) == 0 && !port->adapter->has_failed)
            return port->adapter;
    aside_run(open_adapter, &opening);

    struct adapter *adapter = opening.adapter;
    if (adapter && sd_event_add_io(loop, &adapter->async_events, adapter->context->async_fd, EPOLLIN,
                                   on_async_events, adapter) < 0) {
        failure_set("cannot watch the events of %s", device);
        release_adapter(adapter);
        return NULL;
    }
    return adapter;
}

static sd_json_variant *describe_lacks(const struct datagram_port *port)
{
    sd_json_variant *list = NULL;
    bool has_thread_domains = true;

    for (unsigned worker = 0; worker < worker_count; worker++)
        has_thread_domains &= port->adapter->queues[worker].thread_domain != NULL;
    /* A lone worker shares its doorbell with nobody. */
    if (!has_thread_domains && worker_count > 1)
        sd_json_variant_append_arrayb(&list, SD_JSON_BUILD_STRING("thread_domains"));
    if (port->advertised->sends.inline_max == 0)
        sd_json_variant_append_arrayb(&list, SD_JSON_BUILD_STRING("inline_sends"));
    if (!port->advertised->sends.is_lean)
        sd_json_variant_append_arrayb(&list, SD_JSON_BUILD_STRING("lean_queues"));
    return list;
}

static sd_json_variant *describe(const struct datagram_port *port)
{
    sd_json_variant *description = NULL;
    AUTO_JSON lacks = describe_lacks(port);
    AUTO_JSON qpns = NULL;
    AUTO_JSON seated = NULL;

    for (unsigned worker = 0; worker < worker_count; worker++)
        sd_json_variant_append_arrayb(&qpns, SD_JSON_BUILD_UNSIGNED(datagram_qpn(port, worker)));
    WORKER_FOREACH_IN (worker, port->seated)
        sd_json_variant_append_arrayb(&seated, SD_JSON_BUILD_UNSIGNED(worker));
    sd_json_buildo(&description, JSON_NUMBER("slot", port->slot), JSON_STRING("device", port->adapter->name),
                   JSON_NUMBER("port", port->number), JSON_BOOLEAN("up", port->up),
                   JSON_NUMBER("qpn", datagram_qpn(port, datagram_advertised_worker(port))),
                   JSON_LIST("qpns", qpns), JSON_LIST("workers", seated),
                   JSON_NUMBER("receives", port->rings->of[datagram_advertised_worker(port)].size),
                   JSON_LIST("lacks", lacks), JSON_STRING("saved_state", port->saved_state));
    return description;
}

sd_json_variant *ports_describe(const struct link *link)
{
    sd_json_variant *list = NULL;

    PORT_FOREACH (port, link) {
        AUTO_JSON description = describe(port);

        sd_json_variant_append_array(&list, description);
    }
    return list;
}

static worker_set read_workers(sd_json_variant *list)
{
    worker_set set = 0;

    for (size_t i = 0; list && i < sd_json_variant_elements(list); i++) {
        sd_json_variant *each = sd_json_variant_by_index(list, i);

        if (sd_json_variant_is_unsigned(each) && sd_json_variant_unsigned(each) < worker_count)
            set |= worker_bit(sd_json_variant_unsigned(each));
        else
            failure_set("workers must be numbers below %u", worker_count);
    }
    return set ?: all_workers();
}

static struct datagram_options read_options(sd_json_variant *parameters)
{
    const uint32_t receives =
        parameter_is_given(parameters, "receives")
            ? parameter_number(parameters, "receives", DATAGRAM_RECEIVES_MIN, DATAGRAM_RECEIVES_MAX)
            : DATAGRAM_RECEIVES_DEFAULT;

    return (struct datagram_options){.slot = parameter_slot(parameters),
                                     .number = parameter_number(parameters, "port", 1, UINT8_MAX),
                                     .seated = read_workers(parameter_list(parameters, "workers")),
                                     .receives = rte_align32prevpow2(receives),
                                     .shares_rings = parameter_is_true(parameters, "shares_rings")};
}

static struct datagram_rings *shared_rings_on(const struct adapter *adapter, uint8_t number)
{
    ALL_PORTS_FOREACH (port)
        if (port->adapter == adapter && port->number == number && datagram_shares_rings(port))
            return port->rings;
    return NULL;
}

void add_port(struct call *call)
{
    struct link *link = parameter_infiniband_link(call->parameters);
    const char *device = parameter_string(call->parameters, "device");
    struct datagram_options options = read_options(call->parameters);

    if (link && link->fabric->ports[options.slot])
        failure_set("%s has a port in slot %u already", link->name, options.slot);

    struct adapter *adapter =
        link && !failure_pending() ? acquire_adapter(device, sd_varlink_get_event(call->client)) : NULL;
    if (!adapter)
        return;
    options.rings = options.shares_rings ? shared_rings_on(adapter, options.number) : NULL;
    if (!options.rings && adapter->queues[0].ring_count == RINGS_PER_ADAPTER)
        failure_set("%s has %d receive rings already", device, RINGS_PER_ADAPTER);

    struct opening opening = {.link = link, .options = options, .adapter = adapter};
    if (!failure_pending())
        aside_run(create_port, &opening);

    struct datagram_port *port = opening.port;
    if (!port) {
        release_adapter(adapter);
        return;
    }
    PORT_FOREACH (other, link)
        link->fabric->has_several_ports = true;
    link->fabric->ports[port->slot] = port;
    workers_visit(sources_add_port, port);
    LOG_LINE(SD_INFO, "%s: opened %s/%u", link->name, device, port->number);

    AUTO_JSON description = describe(port);
    sd_json_buildo(&call->reply, SD_JSON_BUILD_PAIR_VARIANT("port", description));
}

static void close_port(struct datagram_port *port)
{
    struct adapter *adapter = port->adapter;

    fabric_clear(port);
    port->link->fabric->ports[port->slot] = NULL;
    workers_visit(sources_remove_port, port);
    aside_run(destroy_port, port);
    release_adapter(adapter);
}

void remove_port(struct call *call)
{
    struct datagram_port *port = parameter_infiniband_port(call->parameters);

    if (port && connections_count(port) > 0)
        failure_set("the port still has connections");
    else if (port)
        close_port(port);
}

void ports_remove_all(struct link *link)
{
    PORT_FOREACH (port, link)
        close_port(port);
}

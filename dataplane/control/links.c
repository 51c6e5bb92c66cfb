#include "control/links.h"

#include "base/handover.h"
#include "base/log.h"
#include "control/connections.h"
#include "control/events.h"
#include "control/fabric.h"
#include "control/peers.h"
#include "ethernet/frames.h"
#include "ip/hold.h"
#include "tables/routes.h"
#include "twin/twin.h"
#include "worker/sources.h"
#include "worker/worker.h"

static const char *const kinds[] = {"ethernet", "infiniband", NULL};

#define LINK_FIELDS(link) \
    JSON_STRING("name", (link)->name), JSON_STRING("kind", kinds[(link)->kind - LINK_ETHERNET]), \
        JSON_STRING("device", (link)->device), JSON_BOOLEAN("up", (link)->up)

static sd_json_variant *describe(const struct link *link)
{
    sd_json_variant *description = NULL;
    uint32_t speed;

    if (link->kind == LINK_INFINIBAND) {
        sd_json_buildo(&description, LINK_FIELDS(link), JSON_NUMBER("port", link->datagram->port),
                       JSON_NUMBER("qpn", link->datagram->receiver->qp->qp_num),
                       JSON_STRING("note", link->datagram->note));
        return description;
    }
    ethernet_link_state(link->ethernet, &speed);
    sd_json_buildo(&description, LINK_FIELDS(link), JSON_STRING("mac", mac_text(&link->mac).text),
                   JSON_NUMBER("max_mtu", link->ethernet->max_mtu),
                   JSON_STRING("driver", link->ethernet->driver),
                   JSON_NUMBER("receive_queues", link->ethernet->queue_count),
                   SD_JSON_BUILD_PAIR_CONDITION(speed > 0, "speed_mbps", SD_JSON_BUILD_UNSIGNED(speed)));
    return description;
}

sd_json_variant *links_describe(void)
{
    sd_json_variant *list = NULL;

    LINK_FOREACH (link) {
        AUTO_JSON description = describe(link);

        sd_json_variant_append_array(&list, description);
    }
    return list;
}

static void raise_link(void *link)
{
    ((struct link *)link)->up = true;
}

static void lower_link(void *link)
{
    ((struct link *)link)->up = false;
    ethernet_drop_backlog(ethernet_own_queue(link));
}

static void follow_port(struct link *link)
{
    uint32_t speed;

    if (link->kind != LINK_ETHERNET || ethernet_link_state(link->ethernet, &speed) == link->up)
        return;
    workers_each(link->up ? lower_link : raise_link, link);
    twin_set_carrier(link, link->up);
    EVENT_SEND("link_changed", JSON_STRING("link", link->name));
}

void links_poll(void)
{
    LINK_FOREACH (link)
        follow_port(link);
}

static void start_polling(void *argument)
{
    struct link *link = argument;

    counters.links[link->number] = (struct traffic){0};
    sources_add(link);
}

static struct link *unused_link(void)
{
    for (unsigned number = 0; number < LINK_MAX; number++) {
        if (links[number].kind == LINK_UNUSED) {
            links[number] = (struct link){
                .number = number, .poller = number % worker_count, .mtu = RTE_ETHER_MTU, .vrf = &default_vrf};
            return &links[number];
        }
    }
    failure_set("there are %d links already", LINK_MAX);
    return NULL;
}

static int open_port(struct link *link, enum link_kind kind, uint8_t port, sd_event *loop)
{
    return kind == LINK_INFINIBAND ? fabric_open(link, port, loop) : ethernet_open(link);
}

static struct link *create_link(struct call *call, const char *name, enum link_kind kind, const char *device,
                                uint8_t port)
{
    struct link *link = unused_link();

    if (!link)
        return NULL;
    snprintf(link->name, sizeof(link->name), "%s", name);
    snprintf(link->device, sizeof(link->device), "%s", device);
    if (kind == LINK_INFINIBAND)
        link->mac = parameter_mac(call->parameters);
    if (failure_pending() || twin_attach(link) != 0)
        return NULL;
    if (open_port(link, kind, port, sd_varlink_get_event(call->client)) != 0) {
        twin_detach(link);
        return NULL;
    }
    link->kind = kind;
    workers_each(start_polling, link);
    follow_port(link);
    LOG_LINE(SD_INFO, "%s: opened %s", name, device);
    return link;
}

void add_link(struct call *call)
{
    const char *name = parameter_string(call->parameters, "name");
    const char *device = parameter_string(call->parameters, "device");
    enum link_kind kind = LINK_ETHERNET + parameter_choice(call->parameters, "kind", kinds);
    uint8_t port = kind == LINK_INFINIBAND ? parameter_number(call->parameters, "port", 1, UINT8_MAX) : 0;

    if (strlen(name) >= IFNAMSIZ || strlen(device) >= sizeof(links->device))
        failure_set("the link's name or device is too long");
    if (link_find(name))
        failure_set("there is a link called %s already", name);

    struct link *link = failure_pending() ? NULL : create_link(call, name, kind, device, port);
    if (link) {
        AUTO_JSON description = describe(link);

        sd_json_buildo(&call->reply, SD_JSON_BUILD_PAIR_VARIANT("link", description));
    }
}

struct link_settings {
    struct link *link;
    uint16_t mtu;
    union address ipv4_source, ipv6_source;
};

static void store_settings(void *argument)
{
    const struct link_settings *settings = argument;

    settings->link->mtu = settings->mtu;
    settings->link->ipv4_source = settings->ipv4_source;
    settings->link->ipv6_source = settings->ipv6_source;
}

static union address source_or_unset(sd_json_variant *parameters, const char *key)
{
    return parameter_is_given(parameters, key) ? parameter_address(parameters, key) : NO_ADDRESS;
}

void set_link(struct call *call)
{
    struct link *link = parameter_link(call->parameters, "name");

    if (!link)
        return;

    uint32_t most = link->kind == LINK_ETHERNET ? link->ethernet->max_mtu : CONNECTED_MTU_MAX;
    struct link_settings settings = {link, parameter_number(call->parameters, "mtu", MTU_MIN, most),
                                     source_or_unset(call->parameters, "ipv4_source"),
                                     source_or_unset(call->parameters, "ipv6_source")};
    if (!failure_pending())
        workers_change(store_settings, &settings);
}

static void stop_polling(void *argument)
{
    struct link *link = argument;

    link->up = false;
    holds_fail_link(link);
    sources_remove(link);
}

void remove_link(struct call *call)
{
    struct link *link = link_find(parameter_string(call->parameters, "name"));

    if (!link)
        return;
    if (connections_count(link) > 0) {
        failure_set("%s still has connections", link->name);
        return;
    }
    if (link->kind == LINK_INFINIBAND)
        fabric_clear(link);
    workers_each(stop_polling, link);
    for (struct rte_mbuf *packet; (packet = handover_take_for_twin());)
        twin_write(packet);
    twin_detach(link);
    routes_remove_link(link);
    peers_remove_link(link);
    workers_refresh(); /* ends any round that still sees its routes */
    if (link->kind == LINK_INFINIBAND)
        fabric_close(link);
    else
        ethernet_close(link->ethernet);
    LOG_LINE(SD_INFO, "%s: closed", link->name);
    link->kind = LINK_UNUSED;
}

void links_shut_down(void)
{
    LINK_FOREACH (link)
        if (link->kind == LINK_ETHERNET)
            ethernet_close(link->ethernet);
}

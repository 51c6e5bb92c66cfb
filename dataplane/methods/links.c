#include "methods/links.h"

#include <rte_malloc.h>

#include "base/log.h"
#include "bridge/bridge.h"
#include "bridge/fdb.h"
#include "control/aside.h"
#include "control/events.h"
#include "ethernet/frames.h"
#include "ip/hold.h"
#include "methods/adapters.h"
#include "methods/connections.h"
#include "methods/link_reports.h"
#include "methods/netfilter.h"
#include "methods/peers.h"
#include "methods/ports.h"
#include "offload/start.h"
#include "packet/punt_queue.h"
#include "spread/asking.h"
#include "spread/claims.h"
#include "spread/shares.h"
#include "spread/spread.h"
#include "tables/listeners.h"
#include "tables/routes.h"
#include "twin/twin.h"
#include "worker/reseat.h"
#include "worker/sources.h"
#include "worker/worker.h"

static void drop_backlog(void *link)
{
    ethernet_drop_backlog(ethernet_own_queue(link));
}

static void set_carrier(struct link *link, bool up)
{
    link->up = up;
    workers_reconsider_link(link);
    if (!up)
        workers_visit(drop_backlog, link);
}

void links_announce(const struct link *link)
{
    twin_set_carrier(link, link->up);
    EVENT_SEND("link_changed", JSON_STRING("link", link->name));
}

struct port_state {
    bool is_read, up;
    unsigned summary;
};

static struct port_state read_port(const struct link *link)
{
    uint32_t speed;

    port_check_devices(link);
    return (struct port_state){true, ethernet_link_state(link->ethernet, &speed),
                               ethernet_summary(link->ethernet)};
}

static void follow_port(struct link *link, struct port_state state)
{
    static unsigned announced[LINK_MAX];

    if (state.up != link->up)
        set_carrier(link, state.up);
    else if (state.summary == announced[link->number])
        return;
    announced[link->number] = state.summary;
    links_announce(link);
}

/* A driver may have to ask its firmware, so each port is read only once for all its VLANs. */
static void follow_ports(void)
{
    struct port_state states[RTE_MAX_ETHPORTS] = {0};

    LINK_FOREACH (link) {
        if (link->kind != LINK_ETHERNET)
            continue;
        if (!states[link->ethernet->id].is_read)
            states[link->ethernet->id] = read_port(link);
        follow_port(link, states[link->ethernet->id]);
    }
}

void links_poll(void)
{
    /* While another thread calls a driver, it may hold a lock of the kernel's that any other port needs too.
     */
    if (!aside_is_running())
        follow_ports();
    LINK_FOREACH (link)
        if (link->kind == LINK_BRIDGE)
            bridge_tick(link);
    LINK_FOREACH (link)
        if (link_is_spread(link))
            asking_tick(link);
    reseat_end_if_old();
}

static void clear_counters(void *link)
{
    for (unsigned slot = 0; slot < PORT_MAX; slot++)
        counters.links[tally_of(((struct link *)link)->number, slot)] = (struct traffic){0};
}

static void start_using(struct link *link)
{
    netfilter_add_link(link);
    workers_visit(clear_counters, link);
    if (link->bridge) {
        link->bridge->member_numbers[link->place] = link->number;
        link->bridge->members |= member_bit(link);
    }
    if (link->kind == LINK_ETHERNET) {
        ethernet_set_listed(link, true);
        workers_visit(sources_add_link, link);
    }
}

static struct link *unused_link(void)
{
    for (unsigned number = 0; number < LINK_MAX; number++) {
        if (links[number].kind == LINK_UNUSED) {
            links[number] =
                (struct link){.number = number, .poller = number % worker_count, .mtu = RTE_ETHER_MTU};
            return &links[number];
        }
    }
    failure_set("there are %d links already", LINK_MAX);
    return NULL;
}

static int open_fabric(struct link *link, sd_json_variant *parameters)
{
    const char *saved_state = parameter_saved_state(parameters);

    if (failure_pending())
        return -1;
    link->lacks_rss = true;
    link->fabric = rte_zmalloc("fabric", sizeof(*link->fabric), 0);
    if (!link->fabric)
        return FAIL("no hugepage memory is left");
    snprintf(link->fabric->saved_state, sizeof(link->fabric->saved_state), "%s", saved_state ?: "");
    return 0;
}

static int attach_port(struct link *link, enum link_kind kind, struct call *call, struct ethernet_port *port)
{
    if (kind == LINK_BRIDGE) {
        link->mtu = CONNECTED_MTU_MAX;
        bridge_init(link);
        return 0;
    }
    return kind == LINK_INFINIBAND ? open_fabric(link, call->parameters) : ethernet_attach(link, port);
}

static void read_bridge(struct link *link, enum link_kind kind, sd_json_variant *parameters)
{
    link->bridge = parameter_is_given(parameters, "bridge") ? parameter_link(parameters, "bridge") : NULL;
    link->is_blocked = link->bridge;
    if (link->bridge && (link->bridge->kind != LINK_BRIDGE || kind == LINK_BRIDGE))
        failure_set("%s cannot be a member of %s", link->name, link->bridge->name);
    else if (link->bridge && __builtin_popcount(link->bridge->members) == MEMBER_MAX)
        failure_set("%s has %d members already", link->bridge->name, MEMBER_MAX);
    else if (link->bridge)
        link->place = __builtin_ctz(~link->bridge->members);
}

static const char *vrf_name(const struct link *link, sd_json_variant *parameters)
{
    if (link->bridge)
        return link->bridge->vrf->name;

    const char *name =
        parameter_is_given(parameters, "vrf") ? parameter_string(parameters, "vrf") : vrfs->name;
    if (name[0] == '\0' || strlen(name) >= IFNAMSIZ)
        failure_set("the VRF's name is empty or too long");
    return name;
}

static int set_up(struct link *link, enum link_kind kind, struct call *call)
{
    sd_json_variant *parameters = call->parameters;

    if (kind != LINK_ETHERNET)
        link->mac = parameter_mac(parameters);
    else if (parameter_is_given(parameters, "vlan"))
        link->vlan = parameter_number(parameters, "vlan", 1, RTE_ETHER_MAX_VLAN_ID - 1);
    read_bridge(link, kind, parameters);

    const char *vrf = vrf_name(link, parameters);
    link->vrf = failure_pending() ? NULL : vrf_acquire(vrf);
    if (!link->vrf)
        return -1;

    /* The port comes before the twin, because twins are read while a port opens. */
    struct ethernet_port *port = kind == LINK_ETHERNET ? port_acquire(link, parameters) : NULL;
    if (!failure_pending() && (link->bridge || twin_attach(link) == 0) &&
        attach_port(link, kind, call, port) == 0)
        return 0;
    twin_detach(link);
    if (port)
        port_close_if_unused(port);
    vrf_release(link->vrf);
    return -1;
}

void add_link(struct call *call)
{
    enum link_kind kind = LINK_ETHERNET + parameter_choice(call->parameters, "kind", link_kind_names);
    const char *name = parameter_string(call->parameters, "name");
    const char *device = kind == LINK_ETHERNET ? parameter_string(call->parameters, "device") : name;

    if (strlen(name) >= IFNAMSIZ || strlen(device) >= sizeof(links->device))
        failure_set("the link's name or device is too long");
    if (link_find(name))
        failure_set("there is a link called %s already", name);

    struct link *link = failure_pending() ? NULL : unused_link();
    if (!link)
        return;
    snprintf(link->name, sizeof(link->name), "%s", name);
    snprintf(link->device, sizeof(link->device), "%s", device);
    if (set_up(link, kind, call) != 0)
        return;
    link->kind = kind;
    start_using(link);
    if (kind == LINK_ETHERNET)
        follow_port(link, read_port(link));
    if (kind != LINK_INFINIBAND)
        LOG_LINE(SD_INFO, "%s: opened %s", name, device);

    AUTO_JSON description = link_describe(link);
    sd_json_buildo(&call->reply, SD_JSON_BUILD_PAIR_VARIANT("link", description));
}

static union address source_or_unset(sd_json_variant *parameters, const char *key)
{
    return parameter_is_given(parameters, key) ? parameter_address(parameters, key) : NO_ADDRESS;
}

static struct router_addresses read_addresses(sd_json_variant *parameters, const char *key)
{
    sd_json_variant *list = parameter_list(parameters, key);
    struct router_addresses routers = {.count = parameter_count_strings(list, key, ROUTER_ADDRESS_MAX)};

    for (unsigned i = 0; i < routers.count; i++)
        if (!address_parse(parameter_string_at(list, i), &routers.addresses[i]))
            failure_set("%s must be addresses", key);
    return routers;
}

void set_link(struct call *call)
{
    struct link *link = parameter_link(call->parameters, "name");

    if (!link)
        return;

    uint32_t most = link->kind == LINK_ETHERNET ? link->ethernet->max_mtu : CONNECTED_MTU_MAX;
    const uint16_t mtu = parameter_number(call->parameters, "mtu", MTU_MIN, most);
    const struct icmp_sources sources_of_errors = {source_or_unset(call->parameters, "ipv4_source"),
                                                   source_or_unset(call->parameters, "ipv6_source")};
    const struct router_addresses routers = read_addresses(call->parameters, "routers"),
                                  balanced = read_addresses(call->parameters, "balanced");
    const bool is_strict = parameter_is_true(call->parameters, "strict"),
               learns_groups = parameter_is_true(call->parameters, "learn_groups");
    enum bridge_role role = parameter_is_given(call->parameters, "role")
                                ? parameter_choice(call->parameters, "role", bridge_role_names)
                                : ROLE_ALONE;
    if (balanced.count > 0 && (link->bridge || link->kind == LINK_BRIDGE))
        failure_set("a bridge cannot have balanced addresses");
    if (failure_pending() || twin_follow(link) != 0)
        return;
    link->mtu = mtu;
    link->icmp_sources[!link->icmp_side] = sources_of_errors;
    link->icmp_side = !link->icmp_side;
    link->checks_reverse_path = is_strict;
    link->learns_groups = learns_groups;
    claims_set_routers(link, &routers);
    shares_set_addresses(link, &balanced);
    workers_reconsider_link(link);
    if (link->kind == LINK_BRIDGE)
        bridge_set_role(link, role);
}

void set_shares(struct call *call)
{
    const struct link *link = parameter_link(call->parameters, "link");
    const union address address = parameter_address(call->parameters, "address");
    const unsigned owned = parameter_number(call->parameters, "owned", 0, (1U << SHARE_COUNT) - 1);

    if (failure_pending())
        return;
    if (!shares_divide(link, address))
        failure_set("that address is not balanced");
    else if (shares_set_owned(link, address, owned))
        spread_announce_shares(link, address);
}

static void stop_polling(void *link)
{
    holds_fail_link(link);
    if (((struct link *)link)->kind == LINK_ETHERNET)
        sources_remove_link(link);
}

static void stop_using(struct link *link)
{
    link->up = false;
    if (link->bridge)
        link->bridge->members &= ~member_bit(link);
    if (link->kind == LINK_ETHERNET)
        ethernet_set_listed(link, false);
    workers_reconsider_link(link);
    workers_empty_inboxes();
    workers_visit(stop_polling, link);
}

static bool has_connections(const struct link *link)
{
    if (link->kind == LINK_INFINIBAND)
        PORT_FOREACH (port, link)
            if (connections_count(port) > 0)
                return true;
    return false;
}

/* Other links go on filling the queue, so this takes only what is there at first. */
static void empty_punt_queue(void)
{
    for (enum punt_class class = 0; class < PUNT_CLASS_COUNT; class ++)
        for (unsigned left = punt_queue_backlog(class); left > 0; left--)
            twin_write(punt_queue_take_of_class(class));
}

void remove_link(struct call *call)
{
    struct link *link = link_find(parameter_string(call->parameters, "name"));

    if (!link)
        return;
    if (has_connections(link) || link->members) {
        failure_set("%s still has %s", link->name, link->members ? "members" : "connections");
        return;
    }
    if (link->kind == LINK_INFINIBAND)
        ports_remove_all(link);
    stop_using(link);
    empty_punt_queue();
    twin_detach(link);
    if (link->punts) /* Offloads name the link by its number, which may be reused. */
        offloads_deactivate_link(link);
    routes_remove_link(link);
    peers_remove_link(link);
    listeners_remove_link(link);
    asking_forget_link(link);
    claims_set_routers(link, &(struct router_addresses){0});
    shares_set_addresses(link, &(struct router_addresses){0});
    workers_refresh(); /* This waits out any round that still sees the link's routes. */
    if (link->kind == LINK_INFINIBAND)
        rte_free(link->fabric);

    struct ethernet_port *port = link->kind == LINK_ETHERNET ? link->ethernet : NULL;
    vrf_release(link->vrf);
    LOG_LINE(SD_INFO, "%s: closed", link->name);
    link->kind = LINK_UNUSED;
    if (link->bridge)
        bridge_tick(link->bridge);
    if (port) {
        ethernet_detach(port, link->vlan);
        port_close_if_unused(port);
    }
}

void links_shut_down(void)
{
    LINK_FOREACH (link)
        if (link->kind == LINK_ETHERNET && --link->ethernet->link_count == 0)
            ethernet_close(link->ethernet);
}

void find_member(struct call *call)
{
    const struct link *bridge = parameter_link(call->parameters, "link");
    const struct rte_ether_addr mac = parameter_mac(call->parameters);
    const struct link *member = failure_pending() ? NULL : fdb_member_with_mac(bridge, &mac);

    if (member)
        sd_json_buildo(&call->reply, JSON_STRING("member", member->name));
}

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
#include "methods/peers.h"
#include "methods/ports.h"
#include "netfilter/punt_filters.h"
#include "netfilter/stateless_rules.h"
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

static const char *const kinds[] = {"ethernet", "infiniband", "bridge", NULL};
static const char *const roles[] = {"master", "standby", NULL};

#define LINK_FIELDS(link) \
    JSON_STRING("name", (link)->name), JSON_STRING("kind", kinds[(link)->kind - LINK_ETHERNET]), \
        JSON_STRING("device", (link)->device), JSON_BOOLEAN("up", (link)->up), \
        SD_JSON_BUILD_PAIR_CONDITION((link)->vrf != vrfs, "vrf", SD_JSON_BUILD_STRING((link)->vrf->name)), \
        SD_JSON_BUILD_PAIR_CONDITION(!!(link)->bridge, "bridge", \
                                     SD_JSON_BUILD_STRING(link_or_bridge(link)->name))

static const char *member_state(const struct member_states *states, member_set member)
{
    if (!(states->up & member))
        return "down";
    if (states->looped & member)
        return "looped";
    if (states->yielding & member)
        return "yielding";
    if (states->listening & member)
        return "listening";
    if (states->leaving & member)
        return "leaving";
    return states->standing_by & member ? "standby" : "open";
}

static sd_json_variant *describe_routers(const struct link *link)
{
    const struct router_addresses *routers = claims_routers(link);
    sd_json_variant *list = NULL;

    for (unsigned place = 0; place < routers->count; place++)
        sd_json_variant_append_arrayb(&list,
                                      SD_JSON_BUILD_STRING(address_format(routers->addresses[place]).text));
    return list;
}

static sd_json_variant *describe_bridge(const struct link *bridge)
{
    const struct member_states *states = bridge_states(bridge);
    struct hex_text rival =
        rte_is_zero_ether_addr(&states->rival_mac) ? (struct hex_text){""} : mac_text(&states->rival_mac);
    sd_json_variant *description = NULL;
    AUTO_JSON members = NULL;

    sd_json_build(&members, SD_JSON_BUILD_EMPTY_OBJECT);
    MEMBER_FOREACH (member, bridge, bridge->members)
        sd_json_variant_set_field_string(&members, member->name, member_state(states, member_bit(member)));
    sd_json_buildo(
        &description, LINK_FIELDS(bridge), SD_JSON_BUILD_PAIR_VARIANT("members", members),
        SD_JSON_BUILD_PAIR_CONDITION(bridge_role(bridge) != ROLE_ALONE, "role",
                                     SD_JSON_BUILD_STRING(roles[bridge_role(bridge)])),
        SD_JSON_BUILD_PAIR_CONDITION(states->has_rival, "rival", SD_JSON_BUILD_STRING(rival.text)));
    return description;
}

sd_json_variant *link_describe(const struct link *link)
{
    sd_json_variant *description = NULL;

    if (link->kind == LINK_BRIDGE)
        return describe_bridge(link);
    if (link->kind == LINK_INFINIBAND) {
        AUTO_JSON ports = ports_describe(link);
        AUTO_JSON routers = describe_routers(link);

        sd_json_buildo(&description, LINK_FIELDS(link), JSON_LIST("ports", ports),
                       JSON_LIST("routers", routers),
                       JSON_BOOLEAN("offer_connected", link->fabric->offers_connected),
                       JSON_STRING("saved_state", link->fabric->saved_state));
        return description;
    }

    sd_json_buildo(&description, LINK_FIELDS(link));
    port_describe(link, &description);
    return description;
}

sd_json_variant *links_describe(void)
{
    sd_json_variant *list = NULL;

    LINK_FOREACH (link) {
        AUTO_JSON description = link_describe(link);

        sd_json_variant_append_array(&list, description);
    }
    return list;
}

static void drop_backlog(void *link)
{
    ethernet_drop_backlog(ethernet_own_queue(link));
}

static void set_carrier(struct link *link, bool up)
{
    link->up = up;
    workers_reconsider();
    if (!up)
        workers_visit(drop_backlog, link);
}

void links_announce(const struct link *link)
{
    twin_set_carrier(link, link->up);
    EVENT_SEND("link_changed", JSON_STRING("link", link->name));
}

static void follow_port(struct link *link)
{
    static unsigned announced[LINK_MAX];
    uint32_t speed;

    /* While another thread calls a driver, it may hold a lock of the kernel's that any other port needs too.
     */
    if (link->kind != LINK_ETHERNET || aside_is_running())
        return;
    port_check_devices(link);

    unsigned summary = ethernet_summary(link->ethernet);
    if (ethernet_link_state(link->ethernet, &speed) != link->up)
        set_carrier(link, !link->up);
    else if (summary == announced[link->number])
        return;
    announced[link->number] = summary;
    links_announce(link);
}

void links_poll(void)
{
    LINK_FOREACH (link)
        follow_port(link);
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

/* The filters must know the link before it can receive, or be sent to across its bridge. */
static void start_using(struct link *link)
{
    punt_filters_find_links();
    filters_find_links();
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
    enum link_kind kind = LINK_ETHERNET + parameter_choice(call->parameters, "kind", kinds);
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
    follow_port(link);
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
                                ? parameter_choice(call->parameters, "role", roles)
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
    workers_reconsider();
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
    workers_reconsider();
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
    for (struct rte_mbuf *packet; (packet = punt_queue_take());)
        twin_write(packet);
    twin_detach(link);
    if (link->punts) /* Offloads name the link by its number, which may be reused. */
        offloads_deactivate_all();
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

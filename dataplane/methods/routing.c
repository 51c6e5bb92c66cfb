#include "methods/routing.h"

#include "bridge/bridge.h"
#include "fit/mss.h"
#include "ip/hold.h"
#include "spread/ethernet_telling.h"
#include "tables/changes.h"
#include "worker/worker.h"

void set_options(struct call *call)
{
    enum mss_mode mode = parameter_mss(call->parameters);

    if (mode == MSS_UNSET)
        failure_set("mss must be given");
    if (!failure_pending() && atomic_exchange(&default_mss_mode, mode) != mode)
        workers_reconsider();
}

/* Routes and neighbours belong to a bridge and never to its members, so this refuses a member. */
static struct link *parameter_twinned_link(sd_json_variant *entry)
{
    struct link *link = parameter_link(entry, "link");

    if (!link || !link->bridge)
        return link;
    failure_set("%s is a member of %s", link->name, link->bridge->name);
    return NULL;
}

static struct prefix read_prefix(const char *text)
{
    struct prefix prefix = {0};

    if (!text || !prefix_parse(text, &prefix))
        failure_set("not a prefix");
    return prefix;
}

static void remove_one_route(struct vrf *vrf, sd_json_variant *entry)
{
    struct prefix prefix =
        read_prefix(sd_json_variant_is_string(entry) ? sd_json_variant_string(entry) : NULL);

    if (!failure_pending())
        route_remove(vrf, prefix);
}

static void read_next_hop(struct weighted_hop *next, sd_json_variant *entry)
{
    next->hop.link = parameter_twinned_link(entry);
    if (parameter_is_given(entry, "via"))
        next->hop.key.address = parameter_address(entry, "via");
    next->weight = parameter_is_given(entry, "weight") ? parameter_number(entry, "weight", 1, UINT32_MAX) : 1;
}

/* Fills `hops` with copies of `hops[0]`, each with its own link, router and weight. Returns their number. */
static unsigned read_next_hops(struct weighted_hop *hops, sd_json_variant *entry)
{
    sd_json_variant *list = parameter_list(entry, "next_hops");
    const size_t count = list ? sd_json_variant_elements(list) : 0;
    const struct weighted_hop common = hops[0];

    if (count > MULTIPATH_MAX)
        failure_set("a route has at most %d next hops", MULTIPATH_MAX);
    else if (count == 0)
        read_next_hop(hops, entry);
    for (size_t i = 0; i < count && !failure_pending(); i++) {
        hops[i] = common;
        read_next_hop(&hops[i], sd_json_variant_by_index(list, i));
    }
    return count ?: 1;
}

static void set_one_route(struct vrf *vrf, sd_json_variant *entry)
{
    static const char *const types[] = {[ROUTE_UNREACHABLE] = "unreachable",
                                        [ROUTE_FORWARD] = "forward",
                                        [ROUTE_LOCAL] = "local",
                                        [ROUTE_BLACKHOLE] = "blackhole",
                                        [ROUTE_PROHIBIT] = "prohibit",
                                        [ROUTE_THROW] = "throw",
                                        NULL};
    struct prefix prefix = read_prefix(parameter_string(entry, "to"));
    struct weighted_hop hops[MULTIPATH_MAX];
    struct next_hop *first = &hops->hop;
    unsigned count = 1;

    *hops = (struct weighted_hop){
        .hop = {.type = parameter_choice(entry, "type", types), .mtu = UINT16_MAX, .mss = MSS_UNSET}};
    if (first->type == ROUTE_FORWARD) {
        first->mss = parameter_mss(entry);
        if (parameter_is_given(entry, "mtu"))
            first->mtu = parameter_number(entry, "mtu", MTU_MIN, UINT16_MAX);
        count = read_next_hops(hops, entry);
    }
    if (!failure_pending())
        route_set(vrf, prefix, hops, count);
}

static void remove_one_neighbour(struct vrf *unused, sd_json_variant *entry)
{
    const struct link *link = link_find(parameter_string(entry, "link"));
    union address address = parameter_address(entry, "address");
    struct neighbour *neighbour = link && !failure_pending() ? neighbour_find(link, address) : NULL;

    if (neighbour)
        neighbour_remove(neighbour);
}

static void set_one_neighbour(struct vrf *unused, sd_json_variant *entry)
{
    const struct link *link = parameter_twinned_link(entry);
    struct neighbour neighbour = {.key.address = parameter_address(entry, "address"),
                                  .mac = parameter_mac(entry),
                                  .mtu = parameter_number(entry, "mtu", MTU_MIN, UINT16_MAX),
                                  .mss = parameter_mss(entry)};

    if (!link)
        return;
    neighbour.key.scope = link->number;
    if (link->kind == LINK_BRIDGE)
        link = bridge_member_for(link, neighbour.key.address, &neighbour.mac);
    if (!link) {
        failure_set("no member of the bridge has that MAC");
        return;
    }
    neighbour.link = link->number;
    if (link->kind == LINK_INFINIBAND)
        neighbour.peer = parameter_peer(entry);
    if (neighbour.peer && peer_link(neighbour.peer) != link)
        failure_set("that peer is on another link");
    if (failure_pending())
        return;

    /* A host that we meet only now may be in a share that we have taken over. */
    const bool is_new = !neighbour_find(link, neighbour.key.address);
    if (neighbour_set(&neighbour) == 0 && is_new && link->kind == LINK_ETHERNET)
        ethernet_tell(link, neighbour.mac);
}

typedef void entry_change(struct vrf *vrf, sd_json_variant *entry);

static void apply_each(struct vrf *vrf, sd_json_variant *list, entry_change *apply, sd_json_variant **refused)
{
    for (size_t i = 0; list && i < sd_json_variant_elements(list); i++) {
        char *entry = NULL, line[2 * FAILURE_TEXT_MAX];

        apply(vrf, sd_json_variant_by_index(list, i));
        if (!failure_pending())
            continue;
        /* NOLINTNEXTLINE(clang-analyzer-optin.core.EnumCastOutOfRange): 0 means no flags. */
        sd_json_variant_format(sd_json_variant_by_index(list, i), 0, &entry);
        snprintf(line, sizeof(line), "%s: %.200s", failure_text(), entry ?: "");
        sd_json_variant_append_arrayb(refused, SD_JSON_BUILD_STRING(line));
        free(entry);
        failure_clear();
    }
}

static void update(struct call *call, entry_change *remove, entry_change *set)
{
    struct vrf *vrf = parameter_vrf(call->parameters);
    sd_json_variant *to_remove = parameter_list(call->parameters, "remove");
    sd_json_variant *to_set = parameter_list(call->parameters, "set");
    AUTO_JSON refused = NULL;

    if (failure_pending())
        return;
    apply_each(vrf, to_remove, remove, &refused);
    apply_each(vrf, to_set, set, &refused);
    workers_refresh();
    sd_json_buildo(&call->reply, JSON_LIST("refused", refused));
}

void update_routes(struct call *call)
{
    update(call, remove_one_route, set_one_route);
}

void update_neighbours(struct call *call)
{
    update(call, remove_one_neighbour, set_one_neighbour);
}

void mark(struct call *call)
{
    routes_mark();
    neighbours_mark();
}

void sweep(struct call *call)
{
    routes_sweep();
    neighbours_sweep();
}

void take_used_neighbours(struct call *call)
{
    AUTO_JSON used = NULL;

    INDEX_FOREACH (neighbour, neighbour, &neighbours)
        if (atomic_exchange(&neighbour->used, 0))
            sd_json_variant_append_arraybo(
                &used, JSON_STRING("link", links[neighbour->key.scope].name),
                JSON_STRING("address", address_format(neighbour->key.address).text));
    changes_note(CHANGED_USED_MARKS, 0);
    workers_refresh();
    sd_json_buildo(&call->reply, JSON_LIST("neighbours", used));
}

struct neighbour_key {
    const struct link *link;
    union address address;
};

static void fail_waiting(void *argument)
{
    const struct neighbour_key *key = argument;

    hold_fail_address(key->link, key->address);
}

void fail_waiting_for(const struct link *link, union address address)
{
    workers_visit(fail_waiting, &(struct neighbour_key){link, address});
}

void fail_neighbour(struct call *call)
{
    const struct link *link = parameter_link(call->parameters, "link");
    union address address = parameter_address(call->parameters, "address");

    if (!failure_pending())
        fail_waiting_for(link, address);
}

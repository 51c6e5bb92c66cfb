#include "methods/link_reports.h"

#include "bridge/bridge.h"
#include "methods/adapters.h"
#include "methods/ports.h"
#include "spread/claims.h"
#include "tables/routes.h"

const char *const link_kind_names[] = {"ethernet", "infiniband", "bridge", NULL};
const char *const bridge_role_names[] = {"master", "standby", NULL};

#define LINK_FIELDS(link) \
    JSON_STRING("name", (link)->name), JSON_STRING("kind", link_kind_names[(link)->kind - LINK_ETHERNET]), \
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
                                     SD_JSON_BUILD_STRING(bridge_role_names[bridge_role(bridge)])),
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

void get_link(struct call *call)
{
    const struct link *link = link_find(parameter_string(call->parameters, "name"));
    AUTO_JSON description = link ? link_describe(link) : NULL;

    if (link)
        sd_json_buildo(&call->reply, SD_JSON_BUILD_PAIR_VARIANT("link", description));
}

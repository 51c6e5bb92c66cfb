#include "methods/sharing.h"

#include <stdlib.h>

#include "ip/adjacency.h"
#include "packet/dscp.h"
#include "sharing/rates.h"
#include "tables/rcu.h"
#include "tables/routes.h"
#include "worker/worker.h"

enum { RATE_NAME_MAX = 128, VLAN_PRIORITY_MAX = 7 };

struct link_entry {
    struct link_rates rates;
    struct link *link;
    bool has_priorities;
    uint8_t priorities[DSCP_COUNT];
};

/* This owns all that the links of one VRF point to. */
struct table {
    char vrf[IFNAMSIZ];
    struct host_rates hosts;
    struct link_entry *links;
    struct rate **rules; /* They are sorted by name. */
    unsigned link_count, rule_count;
};

static struct table *tables[VRF_MAX];

static void release(struct rate *rate)
{
    if (rate && --rate->users == 0)
        free(rate);
}

static void free_table(void *argument)
{
    struct table *table = argument;

    for (unsigned i = 0; i < table->link_count; i++)
        release(table->links[i].rates.own);
    for (unsigned i = 0; i < table->rule_count; i++)
        release(table->rules[i]);
    free(table->hosts.ranges[0]);
    free(table->hosts.ranges[1]);
    free(table->links);
    free((void *)table->rules);
    free(table);
}

/* Returns zeroed room for an entry for each item of the list, or NULL on failure. */
static void *room_for(sd_json_variant *list, size_t size)
{
    return parameter_allocate((list ? sd_json_variant_elements(list) : 0) * size);
}

/* Returns the next item to read, or NULL at the end of the list or after a failure. */
static sd_json_variant *item_at(sd_json_variant *list, unsigned place)
{
    return list && !failure_pending() ? sd_json_variant_by_index(list, place) : NULL;
}

static uint64_t bits_per_second(sd_json_variant *item)
{
    sd_json_variant *rate = parameter_is_given(item, "rate") ? sd_json_variant_by_key(item, "rate") : NULL;

    if (rate && (!sd_json_variant_is_unsigned(rate) || sd_json_variant_unsigned(rate) == 0))
        failure_set("a rate must be a number above 0");
    return rate && !failure_pending() ? sd_json_variant_unsigned(rate) : 0;
}

/* Takes over `known`, or else makes a new rate. Its figure is set only once the whole call has been read. */
static struct rate *acquire(struct rate *known, sd_json_variant *item, const char *name)
{
    const size_t size = RTE_CACHE_LINE_ROUNDUP(sizeof(struct rate) + strlen(name) + 1);

    bits_per_second(item);
    if (strlen(name) > RATE_NAME_MAX)
        failure_set("the name of a rate is too long");
    if (failure_pending())
        return NULL;

    struct rate *rate = known ?: aligned_alloc(RTE_CACHE_LINE_SIZE, size);
    if (!rate) {
        failure_set("no memory is left");
        return NULL;
    }
    if (!known) {
        memset(rate, 0, size);
        memcpy(rate->name, name, strlen(name) + 1);
    }
    rate->users++;
    return rate;
}

static int compare_name(const void *name, const void *rule)
{
    return strcmp(name, (*(struct rate *const *)rule)->name);
}

static void read_rules(struct table *table, const struct table *former, sd_json_variant *list)
{
    const char *last_name = NULL;

    table->rules = (struct rate **)room_for(list, sizeof(struct rate *));
    for (sd_json_variant *item; table->rules && (item = item_at(list, table->rule_count));) {
        const char *name = parameter_string(item, "name");
        struct rate **known = former
                                  ? (struct rate **)bsearch(name, (void *)former->rules, former->rule_count,
                                                            sizeof(struct rate *), compare_name)
                                  : NULL;

        if (table->rule_count == RULE_RATE_MAX)
            failure_set("there can be only %d rules", RULE_RATE_MAX);
        if (last_name && strcmp(last_name, name) >= 0)
            failure_set("the rules must be sorted by name");
        last_name = name;
        table->rules[table->rule_count++] = acquire(known ? *known : NULL, item, name);
    }
}

static struct rate *rule_at(const struct table *table, sd_json_variant *object, const char *key)
{
    if (!parameter_is_given(object, key))
        return NULL;

    const unsigned place = parameter_number(object, key, 0, RULE_RATE_MAX);
    if (place >= table->rule_count)
        failure_set("there is no rule number %u", place);
    return failure_pending() ? NULL : table->rules[place];
}

static void read_ranges(struct table *table, sd_json_variant *list, bool is_ipv6)
{
    struct host_range *ranges = table->hosts.ranges[is_ipv6] = room_for(list, sizeof(*ranges));
    unsigned *count = &table->hosts.counts[is_ipv6];

    for (sd_json_variant *item; ranges && (item = item_at(list, *count)); ++*count) {
        struct host_range *range = &ranges[*count];

        range->first = number_of_address(parameter_address(item, "first"));
        range->last = number_of_address(parameter_address(item, "last"));
        range->rate = rule_at(table, item, "rule");
        range->default_length = parameter_is_given(item, "default_length")
                                    ? parameter_number(item, "default_length", 0, RTE_IPV6_MAX_DEPTH)
                                    : NEVER_BY_DEFAULT;
        if (range->first > range->last || (*count > 0 && range[-1].last >= range->first))
            failure_set("the ranges must be in order");
    }
}

static void read_priorities(struct link_entry *entry, sd_json_variant *list)
{
    sd_json_variant *item;

    for (unsigned i = 0; (item = item_at(list, i)); i++) {
        entry->priorities[parameter_number(item, "dscp", 0, DSCP_COUNT - 1)] =
            parameter_number(item, "to", 0, VLAN_PRIORITY_MAX);
        entry->has_priorities = true;
    }
}

static void read_links(struct table *table, const struct vrf *vrf, sd_json_variant *list)
{
    table->links = room_for(list, sizeof(*table->links));
    for (sd_json_variant *item; table->links && (item = item_at(list, table->link_count));) {
        struct link_entry *entry = &table->links[table->link_count++];
        struct link *link = entry->link = parameter_link(item, "name");

        if (!link)
            return;
        if (link->vrf != vrf || link->kind == LINK_BRIDGE)
            failure_set("%s is a bridge, or is in another VRF", link->name);
        read_priorities(entry, parameter_list(item, "priorities"));
        entry->rates.hosts = table->rule_count > 0 ? &table->hosts : NULL;
        if (entry->rates.hosts || parameter_is_given(item, "rate"))
            entry->rates.own = acquire(link->rates ? link->rates->own : NULL, item, link->name);
    }
}

static void set_rate(struct rate *rate, sd_json_variant *item)
{
    rate->bits_per_second = bits_per_second(item);
    policer_set_rate(&rate->policers[DIRECTION_IN], rate->bits_per_second);
    policer_set_rate(&rate->policers[DIRECTION_OUT], rate->bits_per_second);
}

static void point_links_at(const struct table *table, const struct vrf *vrf)
{
    const struct link_entry *entries[LINK_MAX] = {0};
    bool any_has_rates = false, outputs_change = false;

    for (unsigned i = 0; i < table->link_count; i++)
        entries[table->links[i].link->number] = &table->links[i];
    LINK_FOREACH (link) {
        const struct link_entry *entry = entries[link->number];
        const bool was_plain = link_is_plain_vlan(link);

        if (link->vrf == vrf) {
            link->rates = entry && entry->rates.own ? &entry->rates : NULL;
            link->priorities = entry && entry->has_priorities ? entry->priorities : NULL;
        }
        any_has_rates |= link->rates != NULL;
        outputs_change |= link_is_plain_vlan(link) != was_plain;
    }
    rates_exist = any_has_rates;
    if (outputs_change)
        workers_reconsider();
}

/* A VRF goes with its last link, and its number may since have been given to another. */
static void forget_removed_vrfs(void)
{
    for (unsigned number = 0; number < VRF_MAX; number++) {
        if (tables[number] && strcmp(tables[number]->vrf, vrfs[number].name) != 0) {
            rcu_retire(tables[number], free_table);
            tables[number] = NULL;
        }
    }
}

void set_sharing(struct call *call)
{
    const struct vrf *vrf = parameter_vrf(call->parameters);
    sd_json_variant *rule_list = parameter_list(call->parameters, "rules");
    sd_json_variant *link_list = parameter_list(call->parameters, "links");
    struct table *table = vrf ? parameter_allocate(sizeof(*table)) : NULL;

    if (!table)
        return;
    forget_removed_vrfs();
    memcpy(table->vrf, vrf->name, sizeof(table->vrf));
    read_rules(table, tables[vrf->number], rule_list);
    table->hosts.by_default = rule_at(table, call->parameters, "default_rule");
    read_ranges(table, parameter_list(call->parameters, "ipv4_ranges"), false);
    read_ranges(table, parameter_list(call->parameters, "ipv6_ranges"), true);
    read_links(table, vrf, link_list);
    if (failure_pending()) {
        free_table(table);
        return;
    }
    for (unsigned i = 0; i < table->rule_count; i++)
        set_rate(table->rules[i], item_at(rule_list, i));
    for (unsigned i = 0; i < table->link_count; i++)
        if (table->links[i].rates.own)
            set_rate(table->links[i].rates.own, item_at(link_list, i));
    point_links_at(table, vrf);
    if (tables[vrf->number])
        rcu_retire(tables[vrf->number], free_table);
    tables[vrf->number] = table;
}

static void describe(sd_json_variant **list, const char *vrf, const struct rate *rate)
{
    const struct policer *in = &rate->policers[DIRECTION_IN], *out = &rate->policers[DIRECTION_OUT];

    sd_json_variant_append_arraybo(
        list, JSON_STRING("vrf", vrf), JSON_STRING("name", rate->name),
        JSON_NUMBER("rate", rate->bits_per_second), JSON_NUMBER("dropped_in", in->dropped),
        JSON_NUMBER("marked_in", in->marked), JSON_NUMBER("dropped_out", out->dropped),
        JSON_NUMBER("marked_out", out->marked));
}

void get_sharing(struct call *call)
{
    const bool with_rules = parameter_is_true(call->parameters, "with_rules");
    AUTO_JSON link_list = NULL;
    AUTO_JSON rule_list = NULL;
    AUTO_JSON vrf_list = NULL;

    forget_removed_vrfs();
    LINK_FOREACH (link)
        if (link->rates)
            describe(&link_list, link->vrf->name, link->rates->own);
    for (unsigned number = 0; number < VRF_MAX; number++) {
        const struct table *table = tables[number];

        if (table && table->link_count > 0)
            sd_json_variant_append_arrayb(&vrf_list, SD_JSON_BUILD_STRING(table->vrf));
        for (unsigned i = 0; table && with_rules && i < table->rule_count; i++)
            describe(&rule_list, table->vrf, table->rules[i]);
    }
    sd_json_buildo(&call->reply, JSON_LIST("vrfs", vrf_list), JSON_LIST("links", link_list),
                   JSON_LIST("rules", rule_list));
}

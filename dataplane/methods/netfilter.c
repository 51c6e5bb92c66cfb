#include "methods/netfilter.h"

#include "methods/stateless_rules.h"
#include "netfilter/offloads.h"
#include "netfilter/punt_filters.h"
#include "netfilter/vrf_rules.h"
#include "offload/settings.h"
#include "offload/start.h"
#include "twin/gate.h"
#include "twin/twin.h"
#include "worker/worker.h"

static char rules_digest[SAVED_STATE_MAX + 1];

const char *netfilter_saved_state(void)
{
    return rules_digest;
}

static void read_prefixes(struct prefix_list *prefixes, sd_json_variant *match, const char *key)
{
    sd_json_variant *list = parameter_list(match, key);

    prefixes->count = parameter_count_strings(list, key, MATCH_PREFIX_MAX);
    prefixes->prefixes = parameter_allocate(prefixes->count * sizeof(*prefixes->prefixes));
    for (unsigned i = 0; prefixes->prefixes && i < prefixes->count; i++)
        if (!prefix_parse(parameter_string_at(list, i), &prefixes->prefixes[i]))
            failure_set("%s must be prefixes", key);
}

static void read_match(struct punt_match *match, sd_json_variant *given)
{
    match->names = link_names_read(given);
    read_prefixes(&match->within, given, "within");
    read_prefixes(&match->except, given, "except");
}

static struct punt_filters *read_punt_filters(sd_json_variant *list)
{
    const size_t count = parameter_count(list, "punt filters", ALL_PUNT_FILTERS_MAX);
    struct punt_filters *all = parameter_allocate(sizeof(*all) + count * sizeof(*all->matches));

    for (; all && all->count < count && !failure_pending(); all->count++) {
        sd_json_variant *filter = sd_json_variant_by_index(list, all->count);

        read_match(&all->matches[all->count][0], sd_json_variant_by_key(filter, "one"));
        read_match(&all->matches[all->count][1], sd_json_variant_by_key(filter, "other"));
    }
    return all;
}

static void read_one_vrf(struct all_vrf_rules *all, sd_json_variant *given)
{
    struct vrf_rules *rules = &all->rules[all->count++];
    sd_json_variant *list = parameter_list(given, "pools");
    const size_t count = parameter_count(list, "pools", POOL_MAX);

    snprintf(rules->name, sizeof(rules->name), "%s", parameter_string(given, "name"));
    rules->zone =
        parameter_is_given(given, "zone") ? (int)parameter_number(given, "zone", 0, UINT16_MAX) : -1;
    rules->digest = parameter_number(given, "digest", 0, UINT32_MAX);
    for (size_t place = 0; place < count; place++) {
        sd_json_variant *pool = sd_json_variant_by_index(list, place);

        all->pools[all->pool_count++] =
            (struct pool){parameter_address(pool, "first"), parameter_address(pool, "last"), rules};
    }
}

static struct all_vrf_rules *read_vrfs(sd_json_variant *list)
{
    const size_t count = parameter_count(list, "VRFs", VRF_RULES_MAX);
    struct all_vrf_rules *all = parameter_allocate(sizeof(*all) + count * sizeof(*all->rules));
    size_t pool_count = 0;

    for (size_t place = 0; place < count; place++)
        pool_count += parameter_count(parameter_list(sd_json_variant_by_index(list, place), "pools"), "pools",
                                      POOL_MAX);
    if (all)
        all->pools = parameter_allocate(pool_count * sizeof(*all->pools));
    while (all && all->count < count && !failure_pending())
        read_one_vrf(all, sd_json_variant_by_index(list, all->count));
    return all;
}

static struct offload_settings read_settings(sd_json_variant *given)
{
    return (struct offload_settings){
        .packets_per_second = parameter_number(given, "packets_per_second", 1, UINT32_MAX),
        .flow_limit = parameter_number(given, "flow_limit", 1, OFFLOADED_FLOW_MAX),
        .mark = parameter_number(given, "mark", 0, UINT32_MAX),
        .mark_mask = parameter_number(given, "mark_mask", 0, UINT32_MAX),
        .tcp_seconds = parameter_number(given, "tcp_seconds", 0, INT32_MAX),
        .half_closed_seconds = parameter_number(given, "half_closed_seconds", 0, INT32_MAX),
        .udp_seconds = parameter_number(given, "udp_seconds", 0, INT32_MAX),
        .unanswered_seconds = parameter_number(given, "unanswered_seconds", 0, INT32_MAX)};
}

struct netfilter_settings {
    struct punt_filters *punt_filters;
    struct filters *filters;
    struct all_vrf_rules *vrfs;
};

/*
 * A rule may move between the two kinds of filter. So the punt filters change while both the old and the new
 * stateless filters apply, and no packet slips between them. Afterwards `settings` holds the former ones.
 */
static void exchange_filters(struct netfilter_settings *settings)
{
    filters_add(settings->filters);
    settings->vrfs = vrf_rules_set(settings->vrfs);
    workers_refresh();
    settings->punt_filters = punt_filters_set(settings->punt_filters);
    workers_refresh();
    settings->filters = filters_take_former();
    workers_reconsider();
}

/* Returns flows to Linux if their VRF's rules differ from those that it had at the last call. */
static void deactivate_for_new_rules(void)
{
    bool has_changed[VRF_MAX] = {0};

    vrf_rules_find_changed(has_changed);
    offloads_deactivate_vrfs(has_changed);
}

void set_netfilter(struct call *call)
{
    const char *saved_state = parameter_saved_state(call->parameters) ?: "";
    struct netfilter_settings wanted = {read_punt_filters(parameter_list(call->parameters, "punt_filters")),
                                        filters_read(parameter_list(call->parameters, "filters")),
                                        read_vrfs(parameter_list(call->parameters, "vrfs"))};
    struct offload_settings settings = {0};

    if (parameter_is_given(call->parameters, "offload"))
        settings = read_settings(sd_json_variant_by_key(call->parameters, "offload"));
    if (!failure_pending()) {
        exchange_filters(&wanted);
        /*
         * applianced may remove the old rules as soon as this call returns, so the packets that the old
         * filters punted must pass through Linux first.
         */
        twins_flush();
        offload_settings = settings;
        if (settings.packets_per_second == 0)
            offloads_deactivate_all();
        if (strcmp(saved_state, rules_digest) != 0)
            deactivate_for_new_rules();
        snprintf(rules_digest, sizeof(rules_digest), "%s", saved_state);
    }
    punt_filters_free(wanted.punt_filters);
    filters_free(wanted.filters);
    vrf_rules_free(wanted.vrfs);
}

void netfilter_add_link(const struct link *link)
{
    punt_filters_add_link(link);
    filters_add_link(link);
    vrf_rules_add_link(link);
}

void set_proofs(struct call *call)
{
    sd_json_variant *list = parameter_list(call->parameters, "proofs");
    struct proofs wanted = {.count = parameter_count_strings(list, "proofs", PROOF_MAX)};

    for (unsigned i = 0; i < wanted.count; i++)
        if (rte_ether_unformat_addr(parameter_string_at(list, i), &wanted.macs[i]) != 0)
            failure_set("proofs must be MACs");
    if (failure_pending())
        return;
    /* Frames in a twin's queue carry a proof that was valid when Linux sent them, so they are read first. */
    twins_flush();
    proofs = wanted;
}

static struct tuple read_tuple(sd_json_variant *given)
{
    return (struct tuple){parameter_address(given, "source"),
                          parameter_address(given, "destination"),
                          rte_cpu_to_be_16(parameter_number(given, "source_port", 0, UINT16_MAX)),
                          rte_cpu_to_be_16(parameter_number(given, "destination_port", 0, UINT16_MAX)),
                          parameter_number(given, "protocol", 0, UINT8_MAX),
                          0};
}

/* A tenant's packets arrive in its own VRF, or in the default one if they come from outside through NAT. */
static const struct offload *offload_for(sd_json_variant *given)
{
    const struct vrf *home =
        parameter_is_given(given, "vrf") ? vrf_find(parameter_string(given, "vrf")) : vrfs;
    struct tuple before = read_tuple(given);
    const struct offload *offload = offload_find(&before);

    if (!home || (offload && offload_details(offload)->home == home->number))
        return home ? offload : NULL;
    before.vrf = home->number;
    offload = offload_find(&before);
    return offload && offload_details(offload)->home == home->number ? offload : NULL;
}

void get_offloads(struct call *call)
{
    static const struct offload none;
    sd_json_variant *tuples = parameter_list(call->parameters, "tuples");
    AUTO_JSON list = NULL;

    for (size_t i = 0; tuples && i < sd_json_variant_elements(tuples) && !failure_pending(); i++) {
        const struct offload *offload = offload_for(sd_json_variant_by_index(tuples, i)) ?: &none;

        sd_json_variant_append_arraybo(
            &list, JSON_BOOLEAN("active", offload_state(offload) == OFFLOAD_ACTIVE),
            JSON_NUMBER("packets", offload->packets), JSON_NUMBER("bytes", offload->bytes));
    }
    sd_json_buildo(&call->reply, JSON_LIST("offloads", list));
}

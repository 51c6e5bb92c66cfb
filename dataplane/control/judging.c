#include "control/judging.h"

#include "offload/settings.h"
#include "offload/start.h"
#include "tables/offloads.h"
#include "tables/selectors.h"
#include "worker/worker.h"

static char rules[NOTE_MAX + 1];

const char *judging_rules(void)
{
    return rules;
}

/* Each item is checked to be a string. */
static size_t count_strings(sd_json_variant *list, const char *key, size_t most)
{
    size_t count = list ? sd_json_variant_elements(list) : 0;
    bool is_sound = count <= most;

    for (size_t i = 0; i < count && is_sound; i++)
        is_sound = sd_json_variant_is_string(sd_json_variant_by_index(list, i));
    if (!is_sound)
        failure_set("%s must be up to %zu strings", key, most);
    return is_sound ? count : 0;
}

static const char *string_at(sd_json_variant *list, size_t place)
{
    return sd_json_variant_string(sd_json_variant_by_index(list, place));
}

static void read_prefixes(struct prefix_list *prefixes, sd_json_variant *side, const char *key)
{
    sd_json_variant *list = parameter_list(side, key);

    prefixes->count = count_strings(list, key, SIDE_PREFIX_MAX);
    for (unsigned i = 0; i < prefixes->count; i++)
        if (!prefix_parse(string_at(list, i), &prefixes->prefixes[i]))
            failure_set("%s must be prefixes", key);
}

static void read_side(struct side *side, sd_json_variant *given)
{
    sd_json_variant *names = parameter_list(given, "links");

    side->name_count = count_strings(names, "links", LINK_MAX);
    for (unsigned i = 0; i < side->name_count; i++)
        if (snprintf(side->names[i], IFNAMSIZ, "%s", string_at(names, i)) >= IFNAMSIZ)
            failure_set("a link's name is too long");
    read_prefixes(&side->within, given, "within");
    read_prefixes(&side->except, given, "except");
}

static void read_selectors(struct selectors *selectors, sd_json_variant *list)
{
    size_t count = list ? sd_json_variant_elements(list) : 0;

    if (count > SELECTOR_MAX)
        failure_set("there can be only %d selectors", SELECTOR_MAX);
    for (selectors->count = 0; selectors->count < count && !failure_pending(); selectors->count++) {
        sd_json_variant *selector = sd_json_variant_by_index(list, selectors->count);
        read_side(&selectors->sides[selectors->count][0], sd_json_variant_by_key(selector, "one"));
        read_side(&selectors->sides[selectors->count][1], sd_json_variant_by_key(selector, "other"));
    }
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

void set_judging(struct call *call)
{
    static struct selectors selectors;
    const char *note = parameter_note(call->parameters) ?: "";
    struct offload_settings settings = {0};

    read_selectors(&selectors, parameter_list(call->parameters, "selectors"));
    if (parameter_is_given(call->parameters, "offload"))
        settings = read_settings(sd_json_variant_by_key(call->parameters, "offload"));
    if (failure_pending())
        return;
    offload_settings = settings;
    if (strcmp(note, rules) != 0 || settings.packets_per_second == 0)
        offloads_start_over();
    snprintf(rules, sizeof(rules), "%s", note);
    workers_change(selectors_set, &selectors);
}

static struct tuple read_tuple(sd_json_variant *given)
{
    return (struct tuple){parameter_address(given, "source"), parameter_address(given, "destination"),
                          rte_cpu_to_be_16(parameter_number(given, "source_port", 0, UINT16_MAX)),
                          rte_cpu_to_be_16(parameter_number(given, "destination_port", 0, UINT16_MAX)),
                          parameter_number(given, "protocol", 0, UINT8_MAX)};
}

void get_offloads(struct call *call)
{
    static const struct offload none;
    sd_json_variant *tuples = parameter_list(call->parameters, "tuples");
    AUTO_JSON list = NULL;

    for (size_t i = 0; tuples && i < sd_json_variant_elements(tuples) && !failure_pending(); i++) {
        const struct tuple before = read_tuple(sd_json_variant_by_index(tuples, i));
        const struct offload *offload = offload_find(&before) ?: &none;

        sd_json_variant_append_arraybo(
            &list, JSON_BOOLEAN("active", offload_state(offload) == OFFLOAD_ACTIVE),
            JSON_NUMBER("packets", offload->packets), JSON_NUMBER("bytes", offload->bytes));
    }
    sd_json_buildo(&call->reply, JSON_LIST("offloads", list));
}

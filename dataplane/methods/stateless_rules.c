#include "methods/stateless_rules.h"

#include <stdlib.h>

static filter_key read_key(const char *text)
{
    static const char digits[] = "0123456789abcdef";
    const size_t length = strlen(text);
    filter_key key = 0;

    if (length == 0 || length > 2 * sizeof(key) || strspn(text, digits) != length) {
        failure_set("each end of a range must be a number in hexadecimal");
        return 0;
    }
    for (; *text; text++)
        key = key << 4 | (filter_key)(strchr(digits, *text) - digits);
    return key;
}

/* `room` is how many more ranges the filter may have, and is reduced by those that are read. */
static struct ranges read_ranges(sd_json_variant *rule, const char *key, size_t *room)
{
    sd_json_variant *ends = parameter_list(rule, key);
    const size_t count = parameter_count_strings(ends, key, 2 * *room) / 2;
    struct ranges list = {calloc(count + 1, sizeof(struct range)), 0};

    if (!list.ranges) {
        failure_set("no memory is left");
        return list;
    }
    *room -= count;
    for (; list.count < count; list.count++) {
        struct range *range = &list.ranges[list.count];

        range->first = read_key(parameter_string_at(ends, 2 * (size_t)list.count));
        range->last = read_key(parameter_string_at(ends, 2 * (size_t)list.count + 1));
        if (range->first > range->last || (list.count > 0 && range[-1].last >= range->first))
            failure_set("%s must be in order", key);
    }
    return list;
}

static void read_filter(struct filter *filter, sd_json_variant *given)
{
    static const char *const scopes[] = {"multicast", "bridged", "all", NULL};
    sd_json_variant *rules = parameter_list(given, "rules");
    const size_t count = rules ? sd_json_variant_elements(rules) : 0;
    size_t room = FILTER_RANGE_MAX;

    *filter = (struct filter){.scope = parameter_choice(given, "scope", scopes)};
    filter->name_count = parameter_link_names(given, filter->names);
    filter->rules = count <= FILTER_RULE_MAX ? calloc(count + 1, sizeof(*filter->rules)) : NULL;
    if (!filter->rules) {
        failure_set("there is no room for %zu rules", count);
        return;
    }
    while (filter->rule_count < count && !failure_pending()) {
        sd_json_variant *entry = sd_json_variant_by_index(rules, filter->rule_count);
        struct filter_rule *rule = &filter->rules[filter->rule_count++];

        rule->number = parameter_number(entry, "number", 1, UINT16_MAX);
        rule->denies = parameter_boolean(entry, "denies");
        rule->from = parameter_number(entry, "from_links", 0, UINT32_MAX);
        rule->to = parameter_number(entry, "to_links", 0, UINT32_MAX);
        rule->sources = read_ranges(entry, "sources", &room);
        rule->destinations = read_ranges(entry, "destinations", &room);
        rule->services = read_ranges(entry, "services", &room);
    }
}

void filters_read(struct filters *wanted, sd_json_variant *list)
{
    const size_t count = list ? sd_json_variant_elements(list) : 0;

    if (count > FILTER_MAX)
        failure_set("there can be only %d stateless filters", FILTER_MAX);
    for (wanted->count = 0; wanted->count < count && !failure_pending(); wanted->count++)
        read_filter(&wanted->filters[wanted->count], sd_json_variant_by_index(list, wanted->count));
}

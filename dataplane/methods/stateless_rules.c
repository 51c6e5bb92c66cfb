#include "methods/stateless_rules.h"

#include <stdlib.h>

static const char digits[] = "0123456789abcdef";

static filter_key read_key(const char *text)
{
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

static struct link_set read_places(sd_json_variant *rule, const char *key)
{
    const char *text = parameter_string(rule, key);
    const size_t length = strlen(text);
    struct link_set places = {0};

    if (length > LINK_MAX / 4 || strspn(text, digits) != length)
        failure_set("%s must be a number in hexadecimal", key);
    for (size_t bit = 0; bit < 4 * length && !failure_pending(); bit++)
        link_set_put(&places, bit, (strchr(digits, text[length - 1 - bit / 4]) - digits) >> bit % 4 & 1);
    return places;
}

struct link_names link_names_read(sd_json_variant *object)
{
    static char names[LINK_MAX][IFNAMSIZ];
    const size_t count = parameter_link_names(object, names);
    char(*copy)[IFNAMSIZ] = parameter_allocate(count * IFNAMSIZ);

    return copy ? (struct link_names){count, memcpy(copy, names, count * IFNAMSIZ)} : (struct link_names){0};
}

static void read_filter(struct filter *filter, sd_json_variant *given)
{
    static const char *const scopes[] = {"multicast", "bridged", NULL};
    sd_json_variant *rules = parameter_list(given, "rules");
    const size_t count = rules ? sd_json_variant_elements(rules) : 0;
    size_t room = FILTER_RANGE_MAX;

    *filter = (struct filter){.scope = parameter_choice(given, "scope", scopes)};
    filter->names = link_names_read(given);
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
        rule->from = read_places(entry, "from_links");
        rule->to = read_places(entry, "to_links");
        rule->sources = read_ranges(entry, "sources", &room);
        rule->destinations = read_ranges(entry, "destinations", &room);
        rule->services = read_ranges(entry, "services", &room);
    }
}

struct filters *filters_read(sd_json_variant *list)
{
    const size_t count = parameter_count(list, "stateless filters", FILTER_MAX);
    struct filters *all = parameter_allocate(sizeof(*all) + count * sizeof(*all->filters));

    for (; all && all->count < count && !failure_pending(); all->count++)
        read_filter(&all->filters[all->count], sd_json_variant_by_index(list, all->count));
    return all;
}

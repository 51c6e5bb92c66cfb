#include "netfilter/stateless_rules.h"

#include <stdlib.h>

struct filters filters;

void filters_swap(void *wanted)
{
    const struct filters former = filters;

    filters = *(struct filters *)wanted;
    *(struct filters *)wanted = former;
    filters_find_links();
}

static uint32_t bit_for(const struct filter *filter, const struct link *link)
{
    for (unsigned i = 0; i < filter->name_count; i++)
        if (strcmp(filter->names[i], link_or_bridge(link)->name) == 0)
            return 1U << i;
    return 0;
}

void filters_find_links(void)
{
    LINK_FOREACH (link) {
        link->is_filtered = false;
        for (struct filter *filter = filters.filters; filter < filters.filters + filters.count; filter++) {
            filter->bits[link->number] = bit_for(filter, link);
            link->is_filtered |= filter->scope == FILTER_ALL && filter->bits[link->number];
        }
    }
}

void filters_free(struct filters *unused)
{
    while (unused->count > 0) {
        struct filter *filter = &unused->filters[--unused->count];

        for (unsigned i = 0; i < filter->rule_count; i++) {
            free(filter->rules[i].sources.ranges);
            free(filter->rules[i].destinations.ranges);
            free(filter->rules[i].services.ranges);
        }
        free(filter->rules);
    }
}

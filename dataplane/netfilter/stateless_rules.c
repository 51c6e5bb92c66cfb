#include "netfilter/stateless_rules.h"

#include <stdlib.h>

static struct filters none;
_Atomic(struct filters *) filters = &none, former_filters = &none;

static void find_link(struct filters *all, const struct link *link)
{
    struct span span = {0};

    for (unsigned i = 0; i < all->count; i++) {
        struct filter *filter = &all->filters[i];

        filter->places[link->number] = link_names_find(&filter->names, link);
        if (filter->places[link->number] < filter->names.count)
            span_add(&span, i);
    }
    all->spans[link->number] = span;
}

void filters_add_link(const struct link *link)
{
    find_link(filters, link);
}

void filters_add(struct filters *wanted)
{
    LINK_FOREACH (link)
        find_link(wanted, link);
    former_filters = filters;
    filters = wanted;
}

struct filters *filters_take_former(void)
{
    return atomic_exchange(&former_filters, &none);
}

void filters_free(struct filters *unused)
{
    if (!unused || unused == &none)
        return;
    for (struct filter *filter = unused->filters; filter < unused->filters + unused->count; filter++) {
        for (unsigned i = 0; i < filter->rule_count; i++) {
            free(filter->rules[i].sources.ranges);
            free(filter->rules[i].destinations.ranges);
            free(filter->rules[i].services.ranges);
        }
        free(filter->rules);
        free(filter->names.names);
    }
    free(unused);
}

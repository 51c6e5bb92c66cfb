#include "netfilter/stateless_rules.h"

#include <stdlib.h>

static struct filters sides[2], none;
_Atomic(struct filters *) filters = sides, former_filters = &none;

static uint32_t bit_for(const struct filter *filter, const struct link *link)
{
    for (unsigned i = 0; i < filter->name_count; i++)
        if (strcmp(filter->names[i], link_or_bridge(link)->name) == 0)
            return 1U << i;
    return 0;
}

/* Fills in the link's bits, and returns whether some filter must see its every packet. */
static bool find_link(struct filters *all, const struct link *link)
{
    bool is_filtered = false;

    for (struct filter *filter = all->filters; filter < all->filters + all->count; filter++) {
        filter->bits[link->number] = bit_for(filter, link);
        is_filtered |= filter->scope == FILTER_ALL && filter->bits[link->number];
    }
    return is_filtered;
}

void filters_find_links(void)
{
    LINK_FOREACH (link)
        link->is_filtered = find_link(filters, link) + find_link(former_filters, link) > 0;
}

void filters_add(struct filters *wanted)
{
    struct filters *spare = &sides[filters == sides];

    *spare = *wanted;
    wanted->count = 0;
    LINK_FOREACH (link)
        find_link(spare, link);
    former_filters = filters;
    filters = spare;
    filters_find_links();
}

struct filters *filters_take_former(void)
{
    struct filters *former = atomic_exchange(&former_filters, &none);

    filters_find_links();
    return former;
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

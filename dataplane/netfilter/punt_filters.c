#include "netfilter/punt_filters.h"

#include <stdlib.h>

static struct punt_filters none;
static _Atomic(struct punt_filters *) in_use = &none;

static void find_link(struct punt_filters *all, const struct link *link)
{
    for (unsigned i = 0; i < all->count; i++)
        for (struct punt_match *match = all->matches[i]; match < all->matches[i] + 2; match++)
            link_set_put(&match->links, link->number,
                         link_names_find(&match->names, link) < match->names.count);
}

static bool has_link_in(const struct link_set *set, const struct vrf *vrf)
{
    LINK_FOREACH_IN (link, set)
        if (link->kind != LINK_UNUSED && link->vrf == vrf)
            return true;
    return false;
}

/* Works out each link's partners and span, and only then lets the workers see them. */
static void put_in_use(struct punt_filters *all)
{
    static uint64_t partners[LINK_MAX][LINK_SET_WORDS];
    struct span spans[LINK_MAX] = {0};

    memset(partners, 0, sizeof(partners));
    for (unsigned i = 0; i < all->count; i++) {
        for (unsigned side = 0; side < 2; side++) {
            const struct link_set *others = &all->matches[i][!side].links;

            LINK_FOREACH_IN (link, &all->matches[i][side].links) {
                if (link->kind == LINK_UNUSED)
                    continue;
                for (unsigned word = 0; word < LINK_SET_WORDS; word++)
                    partners[link->number][word] |= link_set_word(others, word);
                if (has_link_in(others, link->vrf))
                    span_add(&spans[link->number], i);
            }
        }
    }
    LINK_FOREACH (link)
        all->spans[link->number] = spans[link->number];
    in_use = all;
    LINK_FOREACH (link) {
        for (unsigned word = 0; word < LINK_SET_WORDS; word++)
            link->punt_links.words[word] = partners[link->number][word];
        link->punts = !link_set_is_empty(&link->punt_links);
    }
}

struct punt_filters *punt_filters_set(struct punt_filters *wanted)
{
    struct punt_filters *former = in_use;

    LINK_FOREACH (link)
        find_link(wanted, link);
    put_in_use(wanted);
    return former;
}

void punt_filters_add_link(const struct link *link)
{
    find_link(in_use, link);
    put_in_use(in_use);
}

void punt_filters_free(struct punt_filters *unused)
{
    if (!unused || unused == &none)
        return;
    for (unsigned i = 0; i < unused->count; i++) {
        for (struct punt_match *match = unused->matches[i]; match < unused->matches[i] + 2; match++) {
            free(match->within.prefixes);
            free(match->except.prefixes);
            free(match->names.names);
        }
    }
    free(unused);
}

static bool contains(const struct prefix *prefix, union address address)
{
    bool is_ipv4 = address_is_ipv4(address);
    uint64_t high = rte_be_to_cpu_64(prefix->address.halves[0] ^ address.halves[0]),
             low = rte_be_to_cpu_64(prefix->address.halves[1] ^ address.halves[1]);
    unsigned shared = 128;

    if (high | low)
        shared = high ? rte_clz64(high) : 64 + rte_clz64(low);
    return is_ipv4 == address_is_ipv4(prefix->address) && shared >= prefix->length + (is_ipv4 ? 96U : 0);
}

static bool is_listed(const struct prefix_list *list, union address address)
{
    for (unsigned i = 0; i < list->count; i++)
        if (contains(&list->prefixes[i], address))
            return true;
    return false;
}

static bool is_match(const struct punt_match *match, const struct link *link, union address address)
{
    return link_set_has(&match->links, link->number) &&
           (match->within.count == 0 || is_listed(&match->within, address)) &&
           !is_listed(&match->except, address);
}

bool punt_filters_match(const struct link *from, union address source, const struct link *to,
                        union address destination)
{
    const struct punt_filters *all = in_use;

    if (!link_set_has(&from->punt_links, to->number))
        return false;

    const struct span span = all->spans[from->number];
    for (unsigned i = span.first; i < span.end; i++)
        for (unsigned side = 0; side < 2; side++)
            if (is_match(&all->matches[i][side], from, source) &&
                is_match(&all->matches[i][!side], to, destination))
                return true;
    return false;
}

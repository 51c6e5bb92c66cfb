#include "netfilter/punt_filters.h"

/* A change is written to the side that is not in use. */
static struct punt_filters sides[2];
static _Atomic(struct punt_filters *) in_use = sides;

static void find_links(struct punt_match *match)
{
    struct link_set named = {0};

    for (unsigned i = 0; i < match->name_count; i++) {
        const struct link *link = link_find(match->names[i]);

        if (link)
            link_set_put(&named, link->number, true);
    }
    for (unsigned word = 0; word < LINK_SET_WORDS; word++)
        match->links.words[word] = named.words[word];
}

static void find_partners(const struct punt_filters *all, struct link *link)
{
    for (unsigned word = 0; word < LINK_SET_WORDS; word++) {
        uint64_t partners = 0;

        for (unsigned i = 0; i < all->count; i++)
            for (unsigned side = 0; side < 2; side++)
                if (link_set_has(&all->matches[i][side].links, link_or_bridge(link)->number))
                    partners |= all->matches[i][!side].links.words[word];
        link->punt_links.words[word] = partners;
    }
    link->punts = !link_set_is_empty(&link->punt_links);
}

static void put_in_use(struct punt_filters *all)
{
    for (unsigned i = 0; i < all->count; i++)
        for (unsigned side = 0; side < 2; side++)
            find_links(&all->matches[i][side]);
    in_use = all;
    LINK_FOREACH (link)
        find_partners(all, link);
}

void punt_filters_set(const struct punt_filters *wanted)
{
    struct punt_filters *spare = &sides[in_use == sides];

    *spare = *wanted;
    put_in_use(spare);
}

void punt_filters_find_links(void)
{
    put_in_use(in_use);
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
    return link_set_has(&match->links, link_or_bridge(link)->number) &&
           (match->within.count == 0 || is_listed(&match->within, address)) &&
           !is_listed(&match->except, address);
}

bool punt_filters_match(const struct link *from, union address source, const struct link *to,
                        union address destination)
{
    const struct punt_filters *all = in_use;

    if (!link_set_has(&from->punt_links, to->number))
        return false;
    for (unsigned i = 0; i < all->count; i++)
        for (unsigned side = 0; side < 2; side++)
            if (is_match(&all->matches[i][side], from, source) &&
                is_match(&all->matches[i][!side], to, destination))
                return true;
    return false;
}

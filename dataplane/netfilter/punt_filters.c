#include "netfilter/punt_filters.h"

static struct punt_filters punt_filters;

void punt_filters_set(void *wanted)
{
    punt_filters = *(const struct punt_filters *)wanted;
    punt_filters_find_links();
}

static void find_links(struct punt_match *match)
{
    match->links = 0;
    for (unsigned i = 0; i < match->name_count; i++) {
        const struct link *link = link_find(match->names[i]);
        match->links |= link ? link_bit(link) : 0;
    }
}

static link_set partners_of(link_set own)
{
    link_set partners = 0;

    for (unsigned i = 0; i < punt_filters.count; i++)
        for (unsigned side = 0; side < 2; side++)
            partners |= punt_filters.matches[i][side].links & own ? punt_filters.matches[i][!side].links : 0;
    return partners;
}

void punt_filters_find_links(void)
{
    for (unsigned i = 0; i < punt_filters.count; i++)
        for (unsigned side = 0; side < 2; side++)
            find_links(&punt_filters.matches[i][side]);
    LINK_FOREACH (link)
        link->punt_links = partners_of(link_bit(link_or_bridge(link)));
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
    return match->links & link_bit(link_or_bridge(link)) &&
           (match->within.count == 0 || is_listed(&match->within, address)) &&
           !is_listed(&match->except, address);
}

bool punt_filters_match(const struct link *from, union address source, const struct link *to,
                        union address destination)
{
    if (!(from->punt_links & link_bit(to)))
        return false;
    for (unsigned i = 0; i < punt_filters.count; i++)
        for (unsigned side = 0; side < 2; side++)
            if (is_match(&punt_filters.matches[i][side], from, source) &&
                is_match(&punt_filters.matches[i][!side], to, destination))
                return true;
    return false;
}

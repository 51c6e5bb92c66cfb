#include "netfilter/punt_filters.h"

static struct selectors selectors;

void selectors_set(void *wanted)
{
    selectors = *(const struct selectors *)wanted;
    selectors_find_links();
}

static void find_links(struct side *side)
{
    side->links = 0;
    for (unsigned i = 0; i < side->name_count; i++) {
        const struct link *link = link_find(side->names[i]);
        side->links |= link ? link_bit(link) : 0;
    }
}

static link_set partners_of(link_set own)
{
    link_set partners = 0;

    for (unsigned i = 0; i < selectors.count; i++)
        for (unsigned side = 0; side < 2; side++)
            partners |= selectors.sides[i][side].links & own ? selectors.sides[i][!side].links : 0;
    return partners;
}

void selectors_find_links(void)
{
    for (unsigned i = 0; i < selectors.count; i++)
        for (unsigned side = 0; side < 2; side++)
            find_links(&selectors.sides[i][side]);
    LINK_FOREACH (link)
        link->judged_with = partners_of(link_bit(link_or_bridge(link)));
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

static bool is_on(const struct side *side, const struct link *link, union address address)
{
    return side->links & link_bit(link_or_bridge(link)) &&
           (side->within.count == 0 || is_listed(&side->within, address)) &&
           !is_listed(&side->except, address);
}

bool selectors_match(const struct link *from, union address source, const struct link *to,
                     union address destination)
{
    if (!(from->judged_with & link_bit(to)))
        return false;
    for (unsigned i = 0; i < selectors.count; i++)
        for (unsigned side = 0; side < 2; side++)
            if (is_on(&selectors.sides[i][side], from, source) &&
                is_on(&selectors.sides[i][!side], to, destination))
                return true;
    return false;
}

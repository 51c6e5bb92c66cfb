/* Filters name their links, so that they apply to a new link from its first packet on. */
#pragma once

#include "tables/links.h"

struct link_names {
    unsigned count;
    char (*names)[IFNAMSIZ];
};

/* Returns the place of the link's name, or of its bridge's. It is `count` if the list has neither. */
static inline unsigned link_names_find(const struct link_names *list, const struct link *link)
{
    unsigned place = 0;

    while (place < list->count && strcmp(list->names[place], link_or_bridge(link)->name) != 0)
        place++;
    return place;
}

/* A link's filters lie between these places of a list, so that other VRFs' filters cost it no time. */
struct span {
    uint16_t first, end;
};

static inline void span_add(struct span *span, unsigned place)
{
    *span = (struct span){span->end ? span->first : place, place + 1};
}

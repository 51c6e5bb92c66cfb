#include "tables/links.h"

struct link links[LINK_MAX];

struct link *link_find(const char *name)
{
    LINK_FOREACH (link)
        if (strcmp(link->name, name) == 0)
            return link;
    return NULL;
}

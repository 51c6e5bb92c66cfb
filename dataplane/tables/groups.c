#include "tables/groups.h"

struct index groups;

int groups_init(void)
{
    return index_init(&groups, GROUP_MAX);
}

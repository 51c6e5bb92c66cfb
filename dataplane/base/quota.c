#include "base/quota.h"

_Atomic unsigned vrfs_in_use;

bool table_has_room(unsigned capacity, unsigned used, unsigned own)
{
    const unsigned vrfs = vrfs_in_use;

    return used < capacity && (vrfs <= 1 || 4 * used < 3 * capacity || 4 * own * vrfs < capacity);
}

bool queue_has_room(unsigned capacity, unsigned used, unsigned own)
{
    return used < capacity && (vrfs_in_use <= 1 || own < 3 * (capacity - used));
}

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

bool shared_limit_allows(struct shared_limit *shared, unsigned vrf, uint32_t per_second, uint32_t burst)
{
    if (worker_now >= shared->period_ends_at)
        *shared = (struct shared_limit){shared->limit, .period_ends_at = worker_now + milliseconds(1000) *
                                                                                          burst / per_second};
    if ((vrfs_in_use > 1 && !queue_has_room(burst, shared->passed, shared->by_vrf[vrf])) ||
        !rate_allows(&shared->limit, worker_now, per_second, burst))
        return false;
    shared->passed++;
    shared->by_vrf[vrf]++;
    return true;
}

#include "sharing/rates.h"

#include "tables/routes.h"

atomic_bool rates_exist;

static const struct host_range *find_range(const struct host_range *ranges, unsigned count,
                                           address_number number)
{
    if (count == 0)
        return NULL;
    for (unsigned half; (half = count / 2) > 0; count -= half)
        ranges += ranges[half].first <= number ? half : 0;
    return ranges->first <= number && number <= ranges->last ? ranges : NULL;
}

struct rate *rate_of_host(const struct host_rates *hosts, const struct vrf *vrf, union address address)
{
    const bool is_ipv6 = !address_is_ipv4(address);
    const struct host_range *range =
        find_range(hosts->ranges[is_ipv6], hosts->counts[is_ipv6], number_of_address(address));
    const unsigned default_length = range ? range->default_length : 0;

    if (hosts->by_default && default_length != NEVER_BY_DEFAULT && address_is_routable(address)) {
        const uint32_t route = trie_find(&vrf->tries[is_ipv6], address_bytes(&address));

        if (route && route >> TRIE_VALUE_BITS == default_length)
            return hosts->by_default;
    }
    return range ? range->rate : NULL;
}

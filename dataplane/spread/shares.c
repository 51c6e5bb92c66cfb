#include "spread/shares.h"

static struct {
    struct router_addresses balanced;
    uint16_t owned[ROUTER_ADDRESS_MAX];
} twins[LINK_MAX];

static_assert(SHARE_COUNT <= 16, "each share has a bit");

/* Returns NULL unless the address is balanced. */
static uint16_t *owned_of(const struct link *link, union address address)
{
    const int place = router_addresses_find(shares_addresses(link), address);

    return place < 0 ? NULL : &twins[link->number].owned[place];
}

const struct router_addresses *shares_addresses(const struct link *link)
{
    return &twins[link->number].balanced;
}

void shares_set_addresses(const struct link *link, const struct router_addresses *addresses)
{
    uint16_t owned[ROUTER_ADDRESS_MAX] = {0};

    for (unsigned place = 0; place < addresses->count; place++) {
        const uint16_t *former = owned_of(link, addresses->addresses[place]);

        owned[place] = former ? *former : 0;
    }
    twins[link->number].balanced = *addresses;
    memcpy(twins[link->number].owned, owned, sizeof(owned));
}

bool shares_set_owned(const struct link *link, union address address, unsigned owned)
{
    uint16_t *former = owned_of(link, address);
    const bool has_gained = former && owned & ~*former;

    if (former)
        *former = owned;
    return has_gained;
}

bool shares_divide(const struct link *link, union address address)
{
    return owned_of(link, address);
}

/* All releases must agree on this. It is `share_of` in appliance/features/redundancy/shares.py. */
static unsigned share_of(uint64_t number)
{
    unsigned sum = 0;

    for (; number > 0; number /= SHARE_COUNT)
        sum += number % SHARE_COUNT;
    return sum % SHARE_COUNT;
}

static uint64_t mac_number(const struct rte_ether_addr *mac)
{
    uint64_t number = 0;

    for (unsigned i = 0; i < RTE_ETHER_ADDR_LEN; i++)
        number = number << 8 | mac->addr_bytes[i];
    return number;
}

bool shares_allow(const struct link *link, union address address, const struct rte_ether_addr *host)
{
    const uint16_t *owned = owned_of(link, address);

    if (!owned)
        return true;
    if (link->kind == LINK_ETHERNET)
        return rte_is_unicast_ether_addr(host) && *owned >> share_of(mac_number(host)) & 1;

    /* Each gateway makes up another MAC for a peer, so its GUID counts. */
    const struct peer *peer = peer_by_mac(host);
    return peer && *owned >> share_of(rte_be_to_cpu_64(peer->key.address.halves[1])) & 1;
}

#include "spread/claims.h"

#include "base/clock.h"
#include "spread/told.h"
#include "tables/routes.h"

/* The routes follow a failover only while applianced runs, and a little late. For this long, ARP and ND count
 * more. */
enum { FAILOVER_MS = 3000 };

struct claim {
    uint64_t announced_until, contested_until;
    bool is_lost; /* Another host has claimed the address since we last did. */
};

static struct {
    struct router_addresses routers;
    struct claim claims[ROUTER_ADDRESS_MAX];
} twins[LINK_MAX];

const struct router_addresses *claims_routers(const struct link *link)
{
    return &twins[link_or_bridge(link)->number].routers;
}

int router_addresses_find(const struct router_addresses *routers, union address address)
{
    for (unsigned place = 0; place < routers->count; place++)
        if (address_equal(routers->addresses[place], address))
            return (int)place;
    return -1;
}

int claims_router_place(const struct link *link, union address address)
{
    return router_addresses_find(claims_routers(link), address);
}

/* Returns NULL unless it is a router address. */
static struct claim *claim_to(const struct link *link, union address address)
{
    const int place = claims_router_place(link, address);

    return place < 0 ? NULL : &twins[link_or_bridge(link)->number].claims[place];
}

void claims_set_routers(const struct link *link, const struct router_addresses *routers)
{
    struct claim claims[ROUTER_ADDRESS_MAX] = {0};

    for (unsigned place = 0; place < routers->count; place++) {
        const struct claim *former = claim_to(link, routers->addresses[place]);

        if (former)
            claims[place] = *former;
    }
    twins[link->number].routers = *routers;
    memcpy(twins[link->number].claims, claims, sizeof(claims));
}

void claims_note_own(const struct link *link, union address address, bool is_announcement)
{
    struct claim *claim = claim_to(link, address);

    if (claim && is_announcement)
        *claim = (struct claim){.announced_until = rte_rdtsc() + milliseconds(FAILOVER_MS)};
    else if (claim && rte_rdtsc() >= claim->contested_until)
        claim->is_lost = false;
}

void claims_note_rival(const struct link *link, union address address)
{
    struct claim *claim = claim_to(link, address);

    if (claim)
        *claim = (struct claim){.contested_until = rte_rdtsc() + milliseconds(FAILOVER_MS), .is_lost = true};
    told_forget_address(link, address);
}

static bool relays(const struct link *member)
{
    return link_is_open(member) && !member->is_leaving;
}

bool claims_allow(const struct link *link, union address address)
{
    const struct claim *claim = claim_to(link, address);

    if (!relays(link) || (claim && claim->is_lost))
        return false;
    if (route_lookup(link->vrf, address)->type == ROUTE_LOCAL)
        return true;
    if (claim)
        return rte_rdtsc() < claim->announced_until;
    SIBLING_FOREACH (sibling, link)
        if (relays(sibling))
            return true;
    return false;
}

#include "ip/adjacency.h"

#include <stdlib.h>
#include <sys/queue.h>

#include <rte_malloc.h>

#include "base/failure.h"
#include "ip/hold.h"
#include "tables/groups.h"

enum { PLACES_PER_HOST = 4 };

#define EPOCH_BITS ((uint64_t)(UINT32_MAX & -EPOCH_STEP))

/* Each adjacency has one of these, which the fast path does not read. */
struct origin {
    LIST_ENTRY(origin) in_class;
    struct neighbour *neighbour;
};

_Thread_local struct adjacencies *adjacencies;

static _Thread_local struct {
    struct origin all[RTE_DIM(adjacencies->entries)];
    LIST_HEAD(, origin) by_mac_class[MAC_CLASSES];
    unsigned count;
} *origins;

int adjacencies_init(void)
{
    adjacencies = rte_zmalloc("adjacencies", sizeof(*adjacencies), 0);
    origins = calloc(1, sizeof(*origins));
    return adjacencies && origins ? 0 : FAIL("no hugepage memory is left");
}

static void forget(unsigned place)
{
    if (adjacencies->entries[place].output == OUTPUT_NONE)
        return;
    adjacencies->entries[place] = (struct adjacency){0};
    adjacencies->revision++;
    LIST_REMOVE(&origins->all[place], in_class);
    origins->count--;
}

static void forget_class(unsigned class)
{
    while (!LIST_EMPTY(&origins->by_mac_class[class]))
        forget(LIST_FIRST(&origins->by_mac_class[class]) - origins->all);
}

void adjacencies_forget(const struct rte_ether_addr *mac)
{
    forget_class(mac_class(mac));
}

static void forget_all(void)
{
    for (unsigned each = 0; each < MAC_CLASSES && origins->count > 0; each++)
        forget_class(each);
}

static void begin_epoch(void)
{
    adjacencies->epoch += EPOCH_STEP;
    /* Once the epochs have wrapped, an old key could pass for a current one. */
    if (adjacencies->epoch == 0) {
        forget_all();
        adjacencies->marks_epoch = 0;
    }
}

static void follow(struct change change)
{
    switch ((enum change_kind)change.kind) {
    case CHANGED_ANYTHING:
        forget_all();
        break;
    case CHANGED_MAC:
        forget_class(change.subject);
        break;
    case CHANGED_ROUTER_HOP:
        forget(HOST_ADJACENCIES + change.subject);
        break;
    case CHANGED_ON_LINK_HOP:
        for (unsigned place = 0; place < HOST_ADJACENCIES && origins->count > 0; place++)
            if (hop_number(adjacencies->entries[place].hop) == change.subject)
                forget(place);
        break;
    case CHANGED_USED_MARKS:
        begin_epoch();
        adjacencies->marks_epoch = adjacencies->epoch;
        break;
    }
}

void adjacencies_read_changes(void)
{
    const uint64_t version = routes_version;

    if (version != adjacencies->routes_seen)
        begin_epoch();
    adjacencies->routes_seen = version;
    while (changes_are_waiting(adjacencies->changes_seen))
        follow(changes_read(&adjacencies->changes_seen));
}

struct search {
    uint64_t key;
    union address destination;
    unsigned first, count;
    uint16_t hop;
    bool is_ipv6_host;
};

static __rte_always_inline struct search search_for(const struct vrf *vrf, uint32_t hop,
                                                    union address destination)
{
    const bool is_ipv6 = !address_is_ipv4(destination), is_host = hop & HOP_ON_LINK;
    const uint32_t scope = host_scope(vrf->number, is_ipv6),
                   word = host_word(address_bytes(&destination), is_ipv6);

    return (struct search){.key = adjacency_key(adjacencies->epoch, hop, scope, word),
                           .destination = destination,
                           .first = adjacency_place(hop, scope, word),
                           .count = is_host ? PLACES_PER_HOST : 1,
                           .hop = hop,
                           .is_ipv6_host = is_host && is_ipv6};
}

/* The hosts of different subnets can collide, so each has a few more places, which are scattered. */
static unsigned place_at(const struct search *search, unsigned attempt)
{
    const uint64_t odd = 0x9e3779b97f4a7c15, *halves = search->destination.halves;

    if (attempt == 0)
        return search->first;

    const uint64_t mixed =
        rte_bswap64((rte_bswap64(halves[0] * odd) + halves[1] + search->first + search->hop) * odd) * odd;
    return (uint16_t)(mixed >> 16 * attempt);
}

static __rte_always_inline struct adjacency *find(const struct search *search)
{
    for (unsigned attempt = 0; attempt < search->count; attempt++) {
        const unsigned place = place_at(search, attempt);
        struct adjacency *adjacency = &adjacencies->entries[place];

        if (adjacency->output && adjacency->hop == search->hop &&
            ((adjacency->key ^ search->key) & ~EPOCH_BITS) == 0 &&
            (!search->is_ipv6_host || address_equal(adjacencies->ipv6_hosts[place], search->destination)))
            return adjacency;
    }
    return NULL;
}

const struct adjacency *adjacency_search(const struct vrf *vrf, uint32_t hop, union address destination)
{
    static const struct adjacency none;
    const struct search search = search_for(vrf, hop, destination);
    struct adjacency *adjacency = find(&search);

    if (!adjacency)
        return &none;
    if ((adjacency->key & EPOCH_BITS) < adjacencies->marks_epoch)
        origins->all[adjacency - adjacencies->entries].neighbour->used |= this_worker_bit();
    adjacency->key = search.key;
    return adjacency;
}

/* If all of a host's places are taken, it replaces one of their owners. */
static unsigned choose_place(const struct search *search)
{
    const uint64_t difference = adjacencies->entries[search->first].key ^ search->key;

    /* A host route takes over the usual place from what the host had under its former route. */
    if (!search->is_ipv6_host || address_equal(adjacencies->ipv6_hosts[search->first], search->destination))
        if (!(search->key & KEY_MULTIPATH) && (difference & ~(EPOCH_BITS | KEY_MULTIPATH)) == 0)
            return search->first;
    for (unsigned attempt = 0; attempt < search->count; attempt++)
        if (adjacencies->entries[place_at(search, attempt)].output == OUTPUT_NONE)
            return place_at(search, attempt);
    return place_at(search, adjacencies->revision / 2 % search->count);
}

/* Returns false if the peer's packets would have to wait at present, so that nothing can be cached. */
static bool lead_to_peer(struct adjacency *adjacency, const struct egress *egress)
{
    const struct endpoint *endpoint = &egress->endpoint;
    const struct peer *peer = endpoint->peer;
    struct send_queue *queue;

    if (peer_has_held_packets(peer))
        return false;
    if (peer_is_elsewhere(peer)) {
        adjacency->output = output_of(OUTPUT_WORKER, peer->worker);
        adjacency->mtu = UINT16_MAX;
        return true;
    }
    if (!peer->connection)
        adjacency->mtu = RTE_MIN(adjacency->mtu, endpoint->settings.datagram_mtu);
    if (peer_choose_queue(peer, endpoint->settings, adjacency->mtu, &queue) != WAIT_NONE)
        return false;
    adjacency->output =
        output_of(queue->is_connected ? OUTPUT_CONNECTION : OUTPUT_DATAGRAM, egress->link->number);
    adjacency->slot = endpoint->settings.port->slot;
    if (queue->is_connected)
        adjacency->connection = queue;
    else
        adjacency->target = peer_target(peer, endpoint->settings);
    return true;
}

static void lead_to_mac(struct adjacency *adjacency, const struct link *link, struct rte_ether_addr mac)
{
    const struct {
        struct rte_ether_hdr header;
        rte_be16_t vlan;
    } start = {{mac, link->mac, RTE_BE16(RTE_ETHER_TYPE_VLAN)}, rte_cpu_to_be_16(link->vlan)};

    memcpy(&adjacency->ethernet, &start, sizeof(adjacency->ethernet));
    adjacency->output = output_of(OUTPUT_ETHERNET, link->number);
    if (link_is_plain_vlan(link)) {
        adjacency->vlan_link = link->number;
        adjacency->output = output_of(OUTPUT_VLANS, link->ethernet->id);
    }
}

bool adjacency_lead_to_group(struct adjacency *adjacency, const struct link *link, union address group)
{
    adjacency->mtu = link->mtu;
    if (link->kind == LINK_ETHERNET) {
        lead_to_mac(adjacency, link, group_mac(group));
        return true;
    }

    if (!link->up)
        return false;

    const struct fabric *fabric = link->fabric;
    const union address mgid = mgid_for(group, fabric->broadcast);
    const struct group *joined = group_find(link, mgid);

    if (!joined || !joined->port->up || hold_ahead_of_group(link, mgid) != WAIT_NONE)
        return false;
    adjacency->target = (struct datagram_target){joined->path, MULTICAST_QPN, fabric->qkey};
    adjacency->output = output_of(OUTPUT_DATAGRAM, link->number);
    adjacency->slot = joined->port->slot;
    adjacency->mtu = RTE_MIN(adjacency->mtu, (uint16_t)fabric->mtu);
    return true;
}

void adjacency_remember(const struct next_hop *hop, union address destination, struct neighbour *neighbour,
                        const struct egress *egress)
{
    const struct vrf *vrf = hop->link->vrf;
    const bool is_chosen = route_lookup(vrf, destination) != hop;
    const struct search search =
        search_for(vrf, next_hop_value(hop) | (is_chosen ? HOP_MULTIPATH : 0), destination);
    struct adjacency adjacency = {.key = search.key,
                                  .hop = search.hop,
                                  .mtu = egress->endpoint.mtu,
                                  .endpoint_mtu = egress->endpoint.mtu,
                                  .mss = egress->endpoint.mss};

    /* It may be there already, since packets that must be fitted take the slow path anyway. */
    if (find(&search))
        return;
    if (!egress->endpoint.peer)
        lead_to_mac(&adjacency, egress->link, egress->mac);
    else if (!lead_to_peer(&adjacency, egress))
        return;

    const unsigned place = choose_place(&search);
    forget(place);
    adjacencies->entries[place] = adjacency;
    adjacencies->revision++;
    if (search.is_ipv6_host)
        adjacencies->ipv6_hosts[place] = destination;
    origins->all[place].neighbour = neighbour;
    LIST_INSERT_HEAD(&origins->by_mac_class[mac_class(&neighbour->mac)], &origins->all[place], in_class);
    origins->count++;
}

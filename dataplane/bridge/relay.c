#include "bridge/relay.h"

#include <rte_hash_crc.h>

#include "base/counters.h"
#include "spread/spread.h"
#include "tables/neighbours.h"
#include "tables/routes.h"

void relay_send(const struct link *member, struct frame frame)
{
    if (!link_is_open(member))
        return;
    frame.header->src_addr = member->mac;
    if (frame.resolution)
        resolution_set_mac(frame.resolution, member->mac);
    spread_send(member, frame.header, frame.size, frame.is_news);
}

static void pass_on(const struct link *member, struct frame frame)
{
    if (member->is_leaving)
        return;
    counters.events[EVENT_relayed] += link_is_open(member);
    relay_send(member, frame);
}

static void flood(const struct link *from, struct frame frame)
{
    if (!rte_is_multicast_ether_addr(&frame.header->dst_addr))
        frame.header->dst_addr = group_mac(NO_ADDRESS);
    SIBLING_FOREACH (member, from)
        pass_on(member, frame);
}

/*
 * Sends the frame to one host, or floods it if the host's location is unknown. It never goes back out of the
 * member that it came from, as a host that gets no reply soon broadcasts its request.
 */
static void direct(const struct link *from, struct frame frame, struct fdb_location to)
{
    if (!to.member) {
        flood(from, frame);
    } else if (to.member != from) {
        frame.header->dst_addr = to.mac;
        if (frame.resolution->target_mac && frame.resolution->kind == RESOLUTION_REPLY)
            *frame.resolution->target_mac = to.mac;
        pass_on(to.member, frame);
    }
}

/*
 * Returns whether the address is another host's in one of the bridge's subnets. The gateway could not bridge
 * traffic to any other.
 */
static bool is_bridged(const struct link *bridge, union address address)
{
    const struct next_hop *hop = route_lookup(bridge->vrf, address);

    return (hop->link == bridge && next_hop_is_on_link(hop)) ||
           (hop->type != ROUTE_LOCAL && address_is_link_local(address));
}

/* Records the sender in the FDB. Returns whether the neighbour table has a different MAC for it. */
static bool learn(const struct link *from, const struct resolution *resolution)
{
    const struct neighbour *known = neighbour_find(from->bridge, resolution->sender);

    fdb_learn(resolution->sender, (struct fdb_location){from, *resolution->mac});
    if (!known || !rte_is_same_ether_addr(&known->mac, resolution->mac))
        return known;
    /*
     * The host has moved to another member with the same MAC. Linux cannot see that, so the neighbour is
     * updated here.
     */
    if (neighbour_link(known) != from && !known->peer && from->kind == LINK_ETHERNET) {
        struct neighbour moved = {.key = {.address = known->key.address, .scope = known->key.scope},
                                  .mac = known->mac,
                                  .mtu = known->mtu,
                                  .mss = known->mss,
                                  .marked = known->marked,
                                  .link = from->number};

        neighbour_set(&moved);
    }
    return false;
}

/* A probe for duplicates is relayed whatever address it asks for, because no host learns from it. */
static bool relay_probe(const struct link *from, struct frame frame)
{
    const struct resolution *probe = frame.resolution;
    const struct neighbour *holder = neighbour_find(from->bridge, probe->target);

    if (probe->mac)
        fdb_learn_probe(probe->target, (struct fdb_location){from, *probe->mac});
    flood(from, frame);
    return holder && neighbour_link(holder) != from;
}

bool relay(const struct link *from, struct frame frame, union address *stale)
{
    const struct resolution *resolution = frame.resolution;
    const struct link *bridge = from->bridge;
    bool is_for_all = rte_is_multicast_ether_addr(&frame.header->dst_addr);

    if (resolution->kind == RESOLUTION_REQUEST && resolution_is_probe(resolution)) {
        *stale = resolution->target;
        return relay_probe(from, frame);
    }

    bool differs = resolution->mac && !resolution_is_probe(resolution) && learn(from, resolution);
    if (resolution->kind == RESOLUTION_ANNOUNCEMENT || address_is_multicast(resolution->target)) {
        flood(from, frame);
        return false;
    }
    if (address_equal(resolution->target, NO_IPV4_ADDRESS))
        direct(from, frame, fdb_find_prober(bridge, resolution->sender));
    else if (!is_bridged(bridge, resolution->target))
        return false;
    else if (resolution->kind == RESOLUTION_REQUEST && is_for_all)
        flood(from, frame);
    else
        direct(from, frame, fdb_find_address(bridge, resolution->target));

    /* Linux learns a new MAC from any ARP, but only from ND that is addressed to it, so it must be told. */
    *stale = resolution->sender;
    return differs && !address_is_ipv4(resolution->sender);
}

/*
 * A host that is probed every second would be announced as often, and each announcement unsettles the hosts
 * of a spread link. So the latest introductions are cached.
 */
static bool may_introduce(union address host, uint64_t opening)
{
    enum { SLOTS = 256, MOST_INTRODUCTIONS = 3 };
    static struct introduction {
        union address host;
        uint64_t opening;
        unsigned count;
    } latest[SLOTS];
    struct introduction *own = &latest[rte_hash_crc(&host, sizeof(host), 0) % SLOTS];

    if (own->opening != opening || !address_equal(own->host, host))
        *own = (struct introduction){host, opening, 0};
    return own->count++ < MOST_INTRODUCTIONS;
}

void relay_introduce(const struct link *from, struct frame frame, member_set members, uint64_t opening)
{
    const struct resolution *answer = frame.resolution;

    if (answer->kind != RESOLUTION_REPLY || !answer->mac || !is_bridged(from->bridge, answer->sender) ||
        route_lookup(from->vrf, answer->target)->type != ROUTE_LOCAL ||
        !may_introduce(answer->sender, opening))
        return;
    frame.is_news = true;
    frame.header->dst_addr =
        resolution_make_announcement(answer, (uint8_t *)(frame.header + 1), frame.size - RTE_ETHER_HDR_LEN);
    MEMBER_FOREACH (member, from->bridge, members & link_siblings(from))
        pass_on(member, frame);
}

#include "bridge/bridge.h"

#include <rte_random.h>

#include "base/clock.h"
#include "base/counters.h"
#include "bridge/relay.h"
#include "framing/messages.h"
#include "framing/observer.h"
#include "framing/translate.h"
#include "tables/neighbours.h"
#include "worker/worker.h"

/*
 * An InfiniBand member may open with a new link address, while its hosts still have the old one for every
 * host across the bridge. After a failover between two gateways, the hosts on all members have stale
 * addresses. So for this long, each host that answers the gateway is announced on those members.
 */
enum { INTRODUCTION_MS = 30000 };

static struct {
    struct loop_guard guard;
    uint64_t probes_due;
    member_set newly_open;
    uint64_t new_until;
} bridges[LINK_MAX];

static uint64_t now_ms(void)
{
    return rte_rdtsc() / milliseconds(1);
}

void bridge_init(const struct link *bridge)
{
    loop_guard_init(&bridges[bridge->number].guard, rte_rand());
}

const struct member_states *bridge_states(const struct link *bridge)
{
    return &bridges[bridge->number].guard.states;
}

enum bridge_role bridge_role(const struct link *bridge)
{
    return bridges[bridge->number].guard.role;
}

static void enforce(struct link *bridge)
{
    member_set open = open_members(bridge_states(bridge));

    bridge->up = open != 0;
    MEMBER_FOREACH (member, bridge, bridge->members) {
        member->is_leaving = bridge_states(bridge)->leaving & member_bit(member);
        member->is_blocked = !(open & member_bit(member)) && !member->is_leaving;
    }
    workers_reconsider_link(bridge);
}

static void update_members(struct link *bridge)
{
    member_set up = 0, were_open = open_members(bridge_states(bridge));

    MEMBER_FOREACH (member, bridge, bridge->members)
        up |= member->up ? member_bit(member) : 0;
    if (now_ms() > bridges[bridge->number].new_until)
        bridges[bridge->number].newly_open = 0;
    if (!loop_guard_update(&bridges[bridge->number].guard, up, now_ms()))
        return;
    MEMBER_FOREACH (member, bridge, open_members(bridge_states(bridge)) & ~were_open) {
        if (member->kind == LINK_INFINIBAND || bridge_role(bridge) == ROLE_MASTER) {
            bridges[bridge->number].newly_open |=
                bridge_role(bridge) == ROLE_MASTER ? bridge->members : member_bit(member);
            bridges[bridge->number].new_until = now_ms() + INTRODUCTION_MS;
        }
    }
    enforce(bridge);
    twin_observer.bridge_changed(bridge);
}

static void send_probe(const struct link *member)
{
    union address target = loop_guard_probe(&bridges[member->bridge->number].guard, member->place);

    send_arp_request(member, group_mac(NO_ADDRESS), NO_IPV4_ADDRESS, target);
}

void bridge_tick(struct link *bridge)
{
    update_members(bridge);
    if (now_ms() < bridges[bridge->number].probes_due)
        return;
    /* The time is set a little early, so that a late timer does not put the probes off by a whole tick. */
    bridges[bridge->number].probes_due = now_ms() + PROBE_INTERVAL_MS * 9 / 10;
    MEMBER_FOREACH (member, bridge, bridge_states(bridge)->up)
        send_probe(member);
}

void bridge_set_role(struct link *bridge, enum bridge_role role)
{
    if (role == bridge_role(bridge))
        return;
    loop_guard_set_role(&bridges[bridge->number].guard, role, now_ms());
    /* Probe at once, because the partner waits to hear that we have stopped forwarding. */
    bridges[bridge->number].probes_due = 0;
    bridge_tick(bridge);
}

static bool refuse(struct rte_mbuf *packet, enum drop_reason reason)
{
    drop(packet, reason);
    return false;
}

/*
 * Handles ARP or ND from a member, and returns what bridge_receive() should. It relays a copy, because Linux
 * must see the packet unchanged.
 */
static bool receive_resolution(struct rte_mbuf *packet)
{
    static struct {
        struct rte_ether_hdr header;
        uint8_t bytes[TRANSLATED_MAX];
    } copy;
    const struct link *member = packet_link(packet);
    struct resolution resolution;
    union address stale;

    if (packet->pkt_len > sizeof(copy.bytes))
        return refuse(packet, DROP_bad_resolution);
    memcpy(&copy, packet_ethernet_header(packet), RTE_ETHER_HDR_LEN + packet->pkt_len);
    if (!resolution_parse(&resolution, copy.header.ether_type, copy.bytes, packet->pkt_len))
        return refuse(packet, DROP_bad_resolution);
    if (resolution.kind == RESOLUTION_REQUEST && is_loop_probe(resolution.target)) {
        loop_guard_hear(&bridges[member->bridge->number].guard, member->place, resolution.target,
                        member->kind == LINK_ETHERNET ? resolution.mac : NULL, now_ms());
        rte_pktmbuf_free(packet);
        update_members(member->bridge);
        return false;
    }
    if (member->is_blocked || member->is_leaving)
        return refuse(packet, DROP_bridge_blocked);
    if (resolution.kind == RESOLUTION_REDIRECT)
        return refuse(packet, DROP_bridge_redirect);

    const struct frame frame = {&copy.header, RTE_ETHER_HDR_LEN + packet->pkt_len, &resolution, false};
    if (relay(member, frame, &stale))
        twin_observer.neighbour_stale(member->bridge, stale);
    relay_introduce(member, frame, bridges[member->bridge->number].newly_open,
                    bridges[member->bridge->number].new_until);
    return true;
}

bool bridge_receive(struct rte_mbuf *packet)
{
    struct rte_ether_hdr *header = packet_ethernet_header(packet);

    if (is_resolution(header->ether_type, packet_data(packet), packet->data_len)) {
        if (!receive_resolution(packet))
            return false;
    } else if (packet_link(packet)->is_blocked) {
        return refuse(packet, DROP_bridge_blocked);
    }
    if (!rte_is_multicast_ether_addr(&header->dst_addr))
        header->dst_addr = packet_link(packet)->bridge->mac;
    return true;
}

static member_set ethernet_members(const struct link *bridge)
{
    member_set set = 0;

    MEMBER_FOREACH (member, bridge, bridge->members)
        set |= member->kind == LINK_ETHERNET ? member_bit(member) : 0;
    return set;
}

void bridge_send(const struct link *bridge, struct rte_ether_hdr *header, size_t size)
{
    const struct dropped if_dropped = {.frame = header, .size = size, .link = bridge, .is_leaving = true};
    struct frame frame = {header, size, NULL, true};
    struct resolution resolution;
    member_set set = bridge->members & ~bridge_states(bridge)->leaving;

    if (is_resolution(header->ether_type, header + 1, size - RTE_ETHER_HDR_LEN)) {
        if (!resolution_parse(&resolution, header->ether_type, (uint8_t *)(header + 1),
                              size - RTE_ETHER_HDR_LEN)) {
            count_drop(DROP_bad_resolution, &if_dropped);
            return;
        }
        frame.resolution = &resolution;
    }
    if (!rte_is_multicast_ether_addr(&header->dst_addr)) {
        const struct link *member = fdb_member_with_mac(bridge, &header->dst_addr);

        set = member ? member_bit(member) : ethernet_members(bridge);
        /* The answer to our own probe must not be relayed, as it would be if its asker were unknown. */
        if (member && frame.resolution && resolution_is_probe(&resolution))
            fdb_learn_probe(resolution.target, (struct fdb_location){member, bridge->mac});
    }
    if (!(set & open_members(bridge_states(bridge))))
        count_drop(DROP_link_down, &if_dropped);
    MEMBER_FOREACH (member, bridge, set)
        relay_send(member, frame);
}

const struct link *bridge_member_for(const struct link *bridge, union address address,
                                     const struct rte_ether_addr *mac)
{
    const struct link *member = fdb_member_with_mac(bridge, mac);
    struct fdb_location location = fdb_find_address(bridge, address);
    member_set ethernet = ethernet_members(bridge);

    if (member)
        return member;
    if (location.member && location.member->kind == LINK_ETHERNET &&
        rte_is_same_ether_addr(&location.mac, mac))
        return location.member;
    /* The first Ethernet member is a guess. If it is wrong, the host's next ARP or ND corrects it. */
    return ethernet ? first_member(bridge, ethernet) : NULL;
}

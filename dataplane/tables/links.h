/*
 * The table of links and bridges. The main thread changes the atomic fields while the workers run, and then
 * calls workers_reconsider(). It sets the others before any worker knows the link.
 */
#pragma once

#include <net/if.h>
#include <stdatomic.h>

#include "base/address.h"
#include "packet/packet.h"
#include "tables/link_set.h"

enum link_kind { LINK_UNUSED, LINK_ETHERNET, LINK_INFINIBAND, LINK_BRIDGE };

/* Bit N stands for the member at place N of a bridge. */
typedef uint32_t member_set;
static_assert(MEMBER_MAX <= 32, "a member_set holds every member");

/* The order matters: where two endpoints have different modes, the earlier one wins. */
enum mss_mode { MSS_OFF, MSS_CLAMP, MSS_TRANSLATE, MSS_UNSET };

struct icmp_sources {
    union address ipv4, ipv6;
};

struct __rte_cache_aligned link {
    struct rte_ether_addr mac; /* This is the twin's MAC, and on Ethernet also the port's. */
    uint16_t number;
    _Atomic uint16_t mtu;
    _Atomic bool up;
    /* This worker sends the twin's packets. */
    uint8_t poller;
    bool lacks_rss;                   /* All flows of a host come in by one worker. */
    _Atomic bool checks_reverse_path; /* It accepts only sources that are routed through it. */
    _Atomic bool is_blocked;          /* A blocked bridge member passes only the loop guard's probes. */
    uint16_t vlan;                    /* An untagged link has 0. */
    _Atomic bool punts;               /* Some of its traffic is punted; see `punt_links`. */
    enum link_kind kind;
    struct vrf *vrf;
    /* This is set on a bridge's members, which have no twin, routes or neighbours of their own. */
    struct link *bridge;
    _Atomic member_set members;     /* Only a bridge has members. */
    uint8_t place;                  /* This is a member's place in its bridge. */
    atomic_bool has_service_levels; /* Some peer has had them. See ipoib/service_levels.h. */
    union {
        struct ethernet_port *ethernet;
        struct fabric *fabric;
    };
    _Atomic(const struct link_rates *) rates; /* This is NULL if no rate concerns the link. */
    _Atomic(const uint8_t *) priorities;      /* This is NULL, or has the VLAN priority for each DSCP. */
    /* ICMP errors are sent from the addresses in `icmp_sources[icmp_side]`. A change writes the other side.
     */
    struct icmp_sources icmp_sources[2];
    _Atomic uint8_t icmp_side;
    bool learns_groups;
    _Atomic bool is_leaving;    /* A member that is going on standby passes only unicast. */
    struct link_set punt_links; /* Some traffic from this link to those links and bridges is punted. */
    _Atomic uint16_t
        member_numbers[MEMBER_MAX]; /* A bridge has the number of each member here, by its place. */
    char name[IFNAMSIZ];
    char device[256];
};

extern struct link links[LINK_MAX];

#define LINK_FOREACH(each) \
    for (struct link * (each) = links; (each) < links + LINK_MAX; (each)++) \
        if ((each)->kind != LINK_UNUSED)

#define LINK_FOREACH_IN(each, set) \
    for (struct link * (each) = links; \
         ((each) = links + link_set_next(set, (each) - links)) < links + LINK_MAX; (each)++)

#define MEMBER_FOREACH(each, bridge, set) \
    for (member_set left_ = (set); left_; left_ &= left_ - 1) \
        for (struct link * (each) = first_member(bridge, left_); (each); (each) = NULL)

#define SIBLING_FOREACH(each, link) MEMBER_FOREACH (each, (link)->bridge, link_siblings(link))

struct link *link_find(const char *name);

static inline member_set member_bit(const struct link *member)
{
    return 1U << member->place;
}

/* The set must not be empty. */
static inline struct link *first_member(const struct link *bridge, member_set set)
{
    return &links[bridge->member_numbers[__builtin_ctz(set)]];
}

/* Returns a member's bridge, or else the link itself. Routes, neighbours and the twin belong to that. */
static inline struct link *link_or_bridge(const struct link *link)
{
    return link->bridge ?: (struct link *)link;
}

/* Returns the other members of the link's bridge. */
static inline member_set link_siblings(const struct link *link)
{
    return link->bridge ? link->bridge->members & ~member_bit(link) : 0;
}

/* Packets between two members of one bridge keep their TTL. */
static inline bool are_siblings(const struct link *one, const struct link *other)
{
    return one->bridge && one->bridge == other->bridge && one != other;
}

static inline bool link_is_open(const struct link *link)
{
    return link->up && !link->is_blocked;
}

static inline struct link *packet_link(const struct rte_mbuf *packet)
{
    return &links[packet_link_number(packet)];
}

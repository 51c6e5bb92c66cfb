/*
 * The table of links and bridges. The main thread changes the fields that workers read only inside
 * workers_change().
 */
#pragma once

#include <net/if.h>

#include "base/address.h"
#include "packet/packet.h"

enum link_kind { LINK_UNUSED, LINK_ETHERNET, LINK_INFINIBAND, LINK_BRIDGE };

/* Bit N stands for the link with number N. */
typedef uint32_t link_set;
static_assert(LINK_MAX <= 32, "a link_set holds every link");

/* The order matters: where two endpoints have different modes, the earlier one wins. */
enum mss_mode { MSS_OFF, MSS_CLAMP, MSS_TRANSLATE, MSS_UNSET };

struct __rte_cache_aligned link {
    struct rte_ether_addr mac; /* This is the twin's MAC, and on Ethernet also the port's. */
    uint16_t number;
    uint16_t mtu;
    bool up;
    /* This worker sends the twin's packets. With `has_one_poller`, it also does nearly all the receiving. */
    uint8_t poller;
    bool has_one_poller;
    bool checks_reverse_path; /* It accepts only sources that are routed through it. */
    bool is_blocked;          /* A blocked bridge member passes only the loop guard's probes. */
    bool is_filtered;         /* A stateless filter must see every packet from it. */
    uint16_t vlan;            /* An untagged link has 0. */
    link_set punt_links;      /* Some traffic from this link to those links and bridges is punted. */
    enum link_kind kind;
    struct vrf *vrf;
    /* This is set on a bridge's members, which have no twin, routes or neighbours of their own. */
    struct link *bridge;
    link_set members; /* Only a bridge has members. */
    union {
        struct ethernet_port *ethernet;
        struct datagram_port *datagram;
    };
    union address ipv4_source, ipv6_source; /* ICMP errors are sent from these addresses. */
    bool learns_groups;
    bool is_leaving; /* A member that is going on standby passes only unicast. */
    char name[IFNAMSIZ];
    char device[128];
};

extern struct link links[LINK_MAX];

#define LINK_FOREACH(link) \
    for (struct link * (link) = links; (link) < links + LINK_MAX; (link)++) \
        if ((link)->kind != LINK_UNUSED)

#define LINK_FOREACH_IN(each, set) \
    for (link_set left_ = (set); left_; left_ &= left_ - 1) \
        for (struct link * (each) = &links[__builtin_ctz(left_)]; (each); (each) = NULL)

struct link *link_find(const char *name);

static inline link_set link_bit(const struct link *link)
{
    return 1U << link->number;
}

/* Returns a member's bridge, or else the link itself. Routes, neighbours and the twin belong to that. */
static inline struct link *link_or_bridge(const struct link *link)
{
    return link->bridge ?: (struct link *)link;
}

/* Returns the other members of the link's bridge. Packets to those keep their TTL. */
static inline link_set link_siblings(const struct link *link)
{
    return link->bridge ? link->bridge->members & ~link_bit(link) : 0;
}

static inline bool link_is_open(const struct link *link)
{
    return link->up && !link->is_blocked;
}

static inline struct link *packet_link(const struct rte_mbuf *packet)
{
    return &links[packet_link_number(packet)];
}

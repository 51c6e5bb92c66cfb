/* The links. The main thread changes what workers read of them only inside workers_change(). */
#pragma once

#include <net/if.h>

#include "base/address.h"
#include "packet/packet.h"

enum link_kind { LINK_UNUSED, LINK_ETHERNET, LINK_INFINIBAND, LINK_BRIDGE };

/* A bit for each link's number. */
typedef uint32_t link_set;
static_assert(LINK_MAX <= 32, "a link_set holds every link");

/* From the most cautious to the boldest. */
enum mss_mode { MSS_OFF, MSS_CLAMP, MSS_TRANSLATE, MSS_UNSET };

struct __rte_cache_aligned link {
    struct rte_ether_addr mac; /* the twin's, and on Ethernet the port's */
    uint16_t number;
    uint16_t mtu;
    bool up;
    uint8_t poller; /* the worker that sends what its twin sends, and that receives if only one can */
    bool has_one_poller;
    bool checks_reverse_path; /* it takes packets only from sources that it leads to */
    bool is_blocked;     /* a member that may neither take nor send anything but the loop guard's probes */
    bool is_filtered;    /* a stateless filter must see all that comes by it */
    uint16_t vlan;       /* 0: untagged */
    link_set punt_links; /* the links and bridges with which some of its traffic goes through Linux */
    enum link_kind kind;
    struct vrf *vrf;
    struct link *bridge; /* of a member, which has no twin, routes or neighbours of its own */
    link_set members;    /* of a bridge */
    union {
        struct ethernet_port *ethernet;
        struct datagram_port *datagram;
    };
    union address ipv4_source, ipv6_source; /* of ICMP errors */
    bool learns_groups;
    bool is_leaving; /* a member that passes nothing but unicast */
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

/* What routes and neighbours know the link as, and whose twin it lives behind. */
static inline struct link *link_or_bridge(const struct link *link)
{
    return link->bridge ?: (struct link *)link;
}

/* The other members of its bridge. Between those, no hop is counted. */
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

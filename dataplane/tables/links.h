/* The links. The main thread changes what workers read of them only inside workers_change(). */
#pragma once

#include <net/if.h>

#include "base/address.h"
#include "base/packet.h"

enum link_kind { LINK_UNUSED, LINK_ETHERNET, LINK_INFINIBAND };

/* From the most cautious to the boldest. */
enum mss_mode { MSS_OFF, MSS_CLAMP, MSS_TRANSLATE, MSS_UNSET };

struct __rte_cache_aligned link {
    struct rte_ether_addr mac; /* the twin's, and on Ethernet the port's */
    uint16_t number;
    uint16_t mtu;
    bool up;
    uint8_t poller; /* the worker that sends what its twin sends, and that receives if only one can */
    bool has_one_poller;
    enum link_kind kind;
    struct vrf *vrf;
    union {
        struct ethernet_port *ethernet;
        struct datagram_port *datagram;
    };
    union address ipv4_source, ipv6_source; /* of ICMP errors */
    char name[IFNAMSIZ];
    char device[128];
};

extern struct link links[LINK_MAX];

#define LINK_FOREACH(link) \
    for (struct link * (link) = links; (link) < links + LINK_MAX; (link)++) \
        if ((link)->kind != LINK_UNUSED)

struct link *link_find(const char *name);

static inline struct link *packet_link(const struct rte_mbuf *packet)
{
    return &links[packet_link_number(packet)];
}

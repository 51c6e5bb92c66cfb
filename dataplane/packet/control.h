/*
 * Recognises control traffic, without which hosts, routers or a partner would take the gateway for dead.
 * Neither a rate nor a full port may starve it.
 */
#pragma once

#include "packet/headers.h"

enum {
    CONTROL_PORT_DHCP = 67,
    CONTROL_PORT_BGP = 179,
    CONTROL_PORT_BFD = 3784,
    CONTROL_PORT_HELLO = 9471, /* The gateways of a group speak to each other on these two. */
    CONTROL_PORT_TUNNEL = 9472,
};

static inline bool udp_port_is_control(rte_be16_t port)
{
    return port == RTE_BE16(CONTROL_PORT_DHCP) || port == RTE_BE16(CONTROL_PORT_BFD) ||
           port == RTE_BE16(CONTROL_PORT_HELLO) || port == RTE_BE16(CONTROL_PORT_TUNNEL);
}

/* The packet has `size` contiguous bytes. The caller decides whether its addresses make it the gateway's. */
static inline bool headers_are_control(const struct headers *headers, uint32_t size)
{
    const any_uint16 *ports = (const any_uint16 *)(headers->bytes + headers->ip_size);

    if (headers->tcp)
        return ports[0] == RTE_BE16(CONTROL_PORT_BGP) || ports[1] == RTE_BE16(CONTROL_PORT_BGP);
    if (headers->protocol == IPPROTO_UDP)
        return headers->ip_size + 2 * sizeof(*ports) <= size &&
               (udp_port_is_control(ports[0]) || udp_port_is_control(ports[1]));
    return headers->protocol == PROTOCOL_VRRP || headers->protocol == PROTOCOL_OSPF ||
           headers_are_nd(headers, size) || headers_are_membership(headers, size);
}

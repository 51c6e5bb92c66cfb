/* Reads the class of traffic that a packet's sender has asked for (RFC 2474). */
#pragma once

#include "packet/headers.h"

enum { DSCP_COUNT = 64 };

static inline unsigned ip_dscp(const uint8_t *ip)
{
    return (ip[0] << 8 | ip[1]) >> (ip_is_ipv6(ip) ? 6 : 2) & (DSCP_COUNT - 1);
}

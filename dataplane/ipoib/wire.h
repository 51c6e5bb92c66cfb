/* The formats of IPoIB's header, link addresses and multicast GIDs (RFC 4391, RFC 4755). */
#pragma once

#include <rte_ether.h>

#include "base/address.h"

enum {
    IPOIB_HEADER = 4, /* It holds the EtherType and two zero bytes. */
    GRH_SIZE = 40,    /* Every UD receive starts with room for a GRH, even if it has none. */
    GRH_SOURCE = 8,
    GRH_DESTINATION = 24,
    MULTICAST_QPN = 0xffffff,
    OFFERS_CONNECTED = 0x80,
};

/* The receive path stores a packet's source LID, or 0, in the two bytes before the IPoIB header. */
static inline uint16_t *source_lid_of(void *ip_header)
{
    return (uint16_t *)((uint8_t *)ip_header - IPOIB_HEADER) - 1;
}

struct link_address {
    uint8_t flags;
    uint8_t qpn[3];
    uint8_t gid[16];
};

static inline struct link_address link_address_make(uint8_t flags, uint32_t qpn, union address gid)
{
    struct link_address address = {flags, {qpn >> 16, qpn >> 8, qpn}, {0}};

    memcpy(address.gid, gid.bytes, sizeof(address.gid));
    return address;
}

static inline uint32_t link_address_qpn(const struct link_address *address)
{
    return address->qpn[0] << 16 | address->qpn[1] << 8 | address->qpn[2];
}

/* Returns the MGID of an IP multicast address. Its scope and P_Key come from the link's broadcast group. */
static inline union address mgid_for(union address destination, union address broadcast)
{
    union address mgid = {0};

    memcpy(mgid.bytes, broadcast.bytes, 6);
    if (address_is_ipv4(destination)) {
        mgid.words[3] = destination.words[3] & RTE_BE32(0x0fffffff);
    } else {
        mgid.bytes[2] = 0x60;
        memcpy(mgid.bytes + 6, destination.bytes + 6, 10);
    }
    return mgid;
}

/* What an ARP or ND packet says, in its Ethernet form. This works on plain bytes, and knows no table. */
#pragma once

#include <net/if_arp.h>

#include "packet/headers.h"

enum resolution_kind {
    RESOLUTION_REQUEST,
    RESOLUTION_REPLY,
    RESOLUTION_ANNOUNCEMENT, /* an answer for everyone */
    RESOLUTION_ROUTER,       /* a router solicitation or advertisement */
    RESOLUTION_REDIRECT,
};

struct resolution {
    enum resolution_kind kind;
    union address sender; /* whose MAC it is; 0.0.0.0 or :: in a probe for duplicates */
    union address target; /* whom it asks for, or is addressed to */
    /* These point into the packet, and are NULL where it has no such field. */
    struct rte_ether_addr *mac, *target_mac;
    rte_be16_t *checksum;
};

/* Some hosts write IEEE 802 for Ethernet. Linux accepts both, and so must we. */
static inline bool arp_hardware_is_ethernet(rte_be16_t type)
{
    return type == RTE_BE16(ARPHRD_ETHER) || type == RTE_BE16(ARPHRD_IEEE802);
}

/* Returns false if it is malformed. An IPv6 packet has a checked header, and is neighbour discovery. */
bool resolution_parse(struct resolution *resolution, rte_be16_t type, uint8_t *bytes, size_t size);

/* Puts another MAC in the place of the sender's. */
void resolution_set_mac(const struct resolution *resolution, struct rte_ether_addr mac);

/* Rewrites an answer that has a MAC, `bytes` being what was parsed. Returns the MAC to send it to. */
struct rte_ether_addr resolution_make_announcement(const struct resolution *resolution, uint8_t *bytes,
                                                   size_t size);

static inline bool resolution_is_probe(const struct resolution *resolution)
{
    return address_is_unset(resolution->sender) || address_equal(resolution->sender, address_from_ipv4(0));
}

/* Where the options of an ND packet begin, or 0 if it has been damaged or has passed a router. */
size_t nd_check(const uint8_t *ip, size_t size);

/* Of the option at `offset`, which lies before the end. 0 if it is malformed. */
size_t nd_option_size(const uint8_t *ip, size_t offset, size_t size);

uint16_t icmpv6_sum(const uint8_t *ip, size_t size);

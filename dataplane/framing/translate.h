/*
 * Translates ARP and ND between IPoIB's 20-byte link addresses and the MACs that Linux sees on a twin. It
 * works on plain bytes, and reaches the tables only through `struct address_map`.
 */
#pragma once

#include "base/limits.h"
#include "ipoib/wire.h"

enum { TRANSLATED_MAX = DATAGRAM_MTU_MAX };

/* Each callback returns false if it cannot map the address. `is_sender` allows it to learn a new peer. */
struct address_map {
    bool (*to_mac)(void *context, const struct link_address *address, bool is_sender,
                   struct rte_ether_addr *mac);
    bool (*to_link_address)(void *context, const struct rte_ether_addr *mac, struct link_address *address);
    void *context;
};

enum translation { TO_ETHERNET, TO_IPOIB };

/*
 * Both write at most TRANSLATED_MAX bytes to `out` and return how many, or 0 if the packet is malformed or
 * the map fails. An ND packet must have a checked IPv6 header and an ICMPv6 type from 133 to 137.
 */
size_t translate_arp(enum translation direction, const uint8_t *in, size_t size, uint8_t *out,
                     const struct address_map *map);
size_t translate_nd(enum translation direction, const uint8_t *in, size_t size, uint8_t *out,
                    const struct address_map *map);

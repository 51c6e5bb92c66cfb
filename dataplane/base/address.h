/* IPv4 and IPv6 addresses and prefixes. Both families share one type, so that one table can serve both. */
#pragma once

#include <arpa/inet.h>
#include <stdbool.h>
#include <string.h>

#include <rte_byteorder.h>

/* Fields of headers are read through these, since a header may lie at any address. */
typedef uint16_t any_uint16 __attribute__((aligned(1)));
typedef uint32_t any_uint32 __attribute__((aligned(1)));
typedef uint64_t any_uint64 __attribute__((aligned(1)));

/* Holds an IPv6 address, a GID, or an IPv4 address in its mapped form (::ffff:a.b.c.d). */
union address {
    uint8_t bytes[16];
    rte_be32_t words[4];
    uint64_t halves[2];
};

#define NO_ADDRESS ((union address){.halves = {0, 0}})

struct prefix {
    union address address;
    uint8_t length; /* An IPv4 length runs to 32, although the address is mapped. */
};

struct address_text {
    char text[INET6_ADDRSTRLEN];
};

static inline union address address_from_ipv4(rte_be32_t ipv4)
{
    return (union address){.halves = {0, (uint64_t)ipv4 << 32 | RTE_BE32(0xffff)}};
}

static inline union address address_from_ipv6(const void *bytes)
{
    union address address;

    memcpy(&address, bytes, sizeof(address));
    return address;
}

static inline bool address_is_ipv4(union address address)
{
    return address.halves[0] == 0 && address.words[2] == RTE_BE32(0xffff);
}

/* Returns the address as it lies in a header, which for IPv4 is without the mapping's prefix. */
static inline const uint8_t *address_bytes(const union address *address)
{
    return address->bytes + (address_is_ipv4(*address) ? 12 : 0);
}

/* Returns the last word of an address that lies in a header. The hosts of a subnet differ there. */
static inline rte_be32_t address_end(const uint8_t *bytes, bool is_ipv6)
{
    rte_be32_t end;

    memcpy(&end, bytes + (is_ipv6 ? 12 : 0), sizeof(end));
    return end;
}

static inline bool address_equal(union address a, union address b)
{
    return ((a.halves[0] ^ b.halves[0]) | (a.halves[1] ^ b.halves[1])) == 0;
}

static inline bool address_is_unset(union address address)
{
    return (address.halves[0] | address.halves[1]) == 0;
}

static inline bool ipv4_is_multicast(rte_be32_t address)
{
    return (address & RTE_BE32(0xf0000000)) == RTE_BE32(0xe0000000);
}

/* Returns false for 0.0.0.0/8, 127.0.0.0/8, multicast and the broadcast address. */
static inline bool ipv4_is_routable(rte_be32_t address)
{
    uint8_t first = (uint8_t)address;

    if (first < 224)
        return first != 0 && first != 127;
    return !ipv4_is_multicast(address) && address != UINT32_MAX;
}

static inline bool ipv6_is_multicast(union address address)
{
    return address.bytes[0] == 0xff;
}

static inline bool ipv6_is_link_local(union address address)
{
    return (address.words[0] & RTE_BE32(0xffc00000)) == RTE_BE32(0xfe800000);
}

/*
 * Returns false for link-local and multicast addresses, and for ::/64, which holds the unspecified, loopback
 * and mapped addresses.
 */
static inline bool ipv6_is_routable(union address address)
{
    return address.halves[0] != 0 && !ipv6_is_multicast(address) && !ipv6_is_link_local(address);
}

static inline bool address_is_multicast(union address address)
{
    return address_is_ipv4(address) ? ipv4_is_multicast(address.words[3]) : ipv6_is_multicast(address);
}

static inline bool address_is_link_local(union address address)
{
    return !address_is_ipv4(address) && ipv6_is_link_local(address);
}

/* Returns whether a multicast group is one that routers never forward. */
static inline bool group_is_link_scoped(union address group)
{
    return address_is_ipv4(group) ? (group.words[3] & RTE_BE32(0xffffff00)) == RTE_BE32(0xe0000000)
                                  : (group.bytes[1] & 0xf) <= 2;
}

static inline bool address_is_routable(union address address)
{
    return address_is_ipv4(address) ? ipv4_is_routable(address.words[3]) : ipv6_is_routable(address);
}

/* Returns the prefix of that length which contains the address. */
struct prefix prefix_around(union address address, unsigned length);

bool address_parse(const char *text, union address *address);
/* Any bits of the address beyond the prefix's length are cleared. */
bool prefix_parse(const char *text, struct prefix *prefix);
struct address_text address_format(union address address);

/* Writes the bytes in hexadecimal with colons. `text` needs room for three characters per byte. */
void hex_format(const uint8_t *bytes, size_t count, char *text);

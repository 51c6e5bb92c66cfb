/* Reading and finishing IP and TCP headers, for the steps that look beyond the addresses. */
#pragma once

#include <netinet/icmp6.h>

#include <rte_ether.h>
#include <rte_ip4.h>
#include <rte_ip6.h>
#include <rte_tcp.h>

#include "base/address.h"

enum { IPV4_HEADER = 20, IPV6_HEADER = 40, TCP_HEADER = 20 };
enum { PROTOCOL_OSPF = 89, PROTOCOL_VRRP = 112 };
enum { IPV4_FRAGMENT_BITS = RTE_IPV4_HDR_MF_FLAG | RTE_IPV4_HDR_OFFSET_MASK };

struct headers {
    union {
        uint8_t *bytes;
        struct rte_ipv4_hdr *ipv4;
        struct rte_ipv6_hdr *ipv6;
    };
    union address source, destination;
    uint32_t ip_size; /* with options or extension headers */
    uint8_t protocol; /* of what follows them; IPPROTO_NONE if that is not in this packet */
    bool is_ipv6;
    bool is_fragment, is_later_fragment;
    bool is_in_transit; /* a routing header names another final destination */
    /* Set for TCP whose header is whole. Behind AH it stays NULL, so nothing alters it. */
    struct rte_tcp_hdr *tcp;
    uint32_t tcp_size;
};

static inline bool ip_is_ipv6(const void *ip)
{
    return *(const uint8_t *)ip >> 4 == 6;
}

static inline bool ethertype_is_ip(rte_be16_t type)
{
    return type == RTE_BE16(RTE_ETHER_TYPE_IPV4) || type == RTE_BE16(RTE_ETHER_TYPE_IPV6);
}

static inline rte_be16_t ip_ethertype(const void *ip)
{
    return ip_is_ipv6(ip) ? RTE_BE16(RTE_ETHER_TYPE_IPV6) : RTE_BE16(RTE_ETHER_TYPE_IPV4);
}

static inline union address ip_source(const void *ip)
{
    return ip_is_ipv6(ip) ? address_from_ipv6(&((const struct rte_ipv6_hdr *)ip)->src_addr)
                          : address_from_ipv4(((const struct rte_ipv4_hdr *)ip)->src_addr);
}

static inline union address ip_destination(const void *ip)
{
    return ip_is_ipv6(ip) ? address_from_ipv6(&((const struct rte_ipv6_hdr *)ip)->dst_addr)
                          : address_from_ipv4(((const struct rte_ipv4_hdr *)ip)->dst_addr);
}

static inline bool ipv6_is_extension(uint8_t protocol)
{
    return protocol == IPPROTO_HOPOPTS || protocol == IPPROTO_ROUTING || protocol == IPPROTO_FRAGMENT ||
           protocol == IPPROTO_DSTOPTS;
}

/* What MSS leaves out of an MTU. Options count against the MSS (RFC 6691). */
static inline uint32_t headers_basic_size(const struct headers *headers)
{
    return (headers->is_ipv6 ? IPV6_HEADER : IPV4_HEADER) + TCP_HEADER;
}

/* The size of the IPv4 or TCP option at `option`; 0 at the end of the list or if it is malformed. */
static inline uint32_t option_size(const uint8_t *option, const uint8_t *end)
{
    enum { END_OF_LIST, NO_OPERATION };

    if (option >= end || option[0] == END_OF_LIST)
        return 0;
    if (option[0] == NO_OPERATION)
        return 1;
    return end - option >= 2 && option[1] >= 2 && option[1] <= end - option ? option[1] : 0;
}

/* The fixed header, and on IPv4 its options, must be known to lie within `size` contiguous bytes. */
void headers_parse(struct headers *headers, void *ip, uint32_t size);

/* The sum of the pseudo-header for `length` bytes of `protocol`. */
uint32_t ip_pseudo_sum(const void *ip, uint8_t protocol, uint32_t length);

/* Sets the length field for a packet of `length` bytes in all, and on IPv4 the header's checksum. */
void ip_set_length(void *ip, uint32_t length);

/* Whether the packet, of `size` contiguous bytes, is neighbour discovery (RFC 4861). */
static inline bool headers_are_nd(const struct headers *headers, uint32_t size)
{
    return headers->is_ipv6 && headers->protocol == IPPROTO_ICMPV6 && headers->ip_size < size &&
           headers->bytes[headers->ip_size] >= ND_ROUTER_SOLICIT &&
           headers->bytes[headers->ip_size] <= ND_REDIRECT;
}

/* The same for IGMP and MLD, both queries and reports. */
static inline bool headers_are_membership(const struct headers *headers, uint32_t size)
{
    enum { MLD2_LISTENER_REPORT = 143 };

    if (!headers->is_ipv6)
        return headers->protocol == IPPROTO_IGMP;
    if (headers->protocol != IPPROTO_ICMPV6 || headers->ip_size >= size)
        return false;

    uint8_t type = headers->bytes[headers->ip_size];
    return (type >= MLD_LISTENER_QUERY && type <= MLD_LISTENER_REDUCTION) || type == MLD2_LISTENER_REPORT;
}

static inline uint8_t headers_ttl(const struct headers *headers)
{
    return headers->is_ipv6 ? headers->ipv6->hop_limits : headers->ipv4->time_to_live;
}

/* The MAC of a multicast group. Any other address gets the broadcast MAC. */
static inline struct rte_ether_addr group_mac(union address group)
{
    const uint8_t *last = group.bytes + 12;

    if (!address_is_multicast(group))
        return (struct rte_ether_addr){{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}};
    return address_is_ipv4(group)
               ? (struct rte_ether_addr){{0x01, 0x00, 0x5e, last[1] & 0x7f, last[2], last[3]}}
               : (struct rte_ether_addr){{0x33, 0x33, last[0], last[1], last[2], last[3]}};
}

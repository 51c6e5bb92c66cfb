#include "fast_path/check.h"

#include "packet/checksum.h"

/* Both return the IP packet's length, or 0 if the packet is ineligible whatever its destination is. */
static uint32_t ipv4_length_if_usual(const struct rte_ipv4_hdr *ip, uint32_t room)
{
    const uint32_t length = rte_be_to_cpu_16(ip->total_length);
    const bool is_usual = ip->version_ihl == RTE_IPV4_VHL_DEF && length >= IPV4_HEADER && length <= room &&
                          checksum_sum(ip, IPV4_HEADER) == 0xffff && ip->time_to_live > 1 &&
                          ipv4_is_routable(ip->src_addr);

    return is_usual ? length : 0;
}

static uint32_t ipv6_length_if_usual(const struct rte_ipv6_hdr *ip, uint32_t room)
{
    const uint32_t length = IPV6_HEADER + rte_be_to_cpu_16(ip->payload_len);
    const bool is_usual = ip_is_ipv6(ip) && length <= room && ip->hop_limits > 1 &&
                          !ipv6_is_extension(ip->proto) && ip->proto != IPPROTO_ICMPV6 &&
                          ipv6_is_routable(address_from_ipv6(&ip->src_addr));

    return is_usual ? length : 0;
}

static __rte_always_inline void check_one(struct pipeline *pipeline, unsigned place, bool is_ipv6)
{
    const struct metadata metadata = pipeline->burst->metadata[place];
    uint8_t *ip = pipeline->ips[place];
    const struct rte_ipv4_hdr *ipv4 = (const void *)ip;
    const struct rte_ipv6_hdr *ipv6 = (const void *)ip;
    const struct rte_tcp_hdr *tcp = (const void *)(ip + (is_ipv6 ? IPV6_HEADER : IPV4_HEADER));
    const uint32_t word = *ttl_word_of(ip, is_ipv6);
    const bool is_tcp = (is_ipv6 ? ipv6->proto : ipv4->next_proto_id) == IPPROTO_TCP;

    pipeline->lengths[place] =
        is_ipv6 ? ipv6_length_if_usual(ipv6, metadata.length) : ipv4_length_if_usual(ipv4, metadata.length);
    if (pipeline->lengths[place] == 0)
        return;
    pipeline->ttl_words[place] = is_ipv6 ? word - (1 << 24) : ipv4_ttl_word_after_hop(word);
    pipeline->hosts[place] = host_word(ip_destination_bytes(ip, is_ipv6), is_ipv6);
    pipeline->ipv6 |= (packet_set)is_ipv6 << place;
    pipeline->tcp |= (packet_set)is_tcp << place;
    /* In a later fragment this reads payload as flags, which the stage for SYNs then finds out. */
    pipeline->syns |= (packet_set)(is_tcp && tcp->tcp_flags & RTE_TCP_SYN_FLAG) << place;
    if (is_ipv6 ? ipv6_is_routable(address_from_ipv6(&ipv6->dst_addr)) : ipv4_is_routable(ipv4->dst_addr))
        pipeline->eligible |= (packet_set) !(metadata.port & PACKET_MULTICAST) << place;
    else if (is_ipv6 ? ipv6_is_multicast(address_from_ipv6(&ipv6->dst_addr))
                     : ipv4_is_multicast(ipv4->dst_addr))
        pipeline->multicast |= (packet_set)!is_tcp << place;
}

void check_plainly(struct pipeline *pipeline)
{
    const struct burst *burst = pipeline->burst;

    pipeline->eligible = pipeline->multicast = pipeline->ipv6 = pipeline->tcp = pipeline->syns = 0;
    pipeline->link_samples = packet_bit(0);
    for (unsigned place = 0; place < burst->count; place++) {
        const struct metadata metadata = burst->metadata[place];

        pipeline->ips[place] = head_ip_header(burst->packets[place]) + metadata.l3_offset;
        if ((metadata.port ^ burst->metadata[0].port) & PACKET_LINK_MASK)
            pipeline->link_samples |= packet_bit(place);
        if (metadata.type == RTE_BE16(RTE_ETHER_TYPE_IPV4))
            check_one(pipeline, place, false);
        else if (metadata.type == RTE_BE16(RTE_ETHER_TYPE_IPV6))
            check_one(pipeline, place, true);
    }
}

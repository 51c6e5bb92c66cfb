/* The checks of check.c, on LANES packets at once. Fields are read as little-endian words. */
#pragma once

#include "fast_path/vectors.h"

enum { SYN_IN_WORD = RTE_TCP_SYN_FLAG << 8, TCP_FLAGS_WORD = 12 };

struct verdicts {
    packet_set usual, unicast, multicast; /* The first is about all but the destination. */
    packet_set tcp, syn_flag;
    words lengths, ttl_words, hosts;
};

VECTOR_FUNCTION lanes is_martian_ipv4(words address)
{
    return has_bits(address, LOW_BYTE, 0) | has_bits(address, LOW_BYTE, 127) | has_bits(address, 0xf0, 0xe0) |
           equal(address, UINT32_MAX);
}

VECTOR_FUNCTION struct verdicts check_ipv4(uint8_t *const *ips, words room)
{
    const struct quad first = words_at(ips, 0);
    const words ttl_word = first.at[2], source = first.at[3], destination = words_at(ips, 16).at[0];
    const words flags = words_at(ips, IPV4_HEADER + TCP_FLAGS_WORD).at[0],
                length = number_in(first.at[0] >> 16);
    /* Taking the high halves' share out of the wrapped sum leaves the sum of the low halves. */
    const words high =
        (first.at[0] >> 16) + (first.at[1] >> 16) + (ttl_word >> 16) + (source >> 16) + (destination >> 16);
    const words sum = first.at[0] + first.at[1] + ttl_word + source + destination - (high << 16) + high;
    const lanes good =
        has_bits(first.at[0], LOW_BYTE, RTE_IPV4_VHL_DEF) & equal((sum & LOW_HALF) + (sum >> 16), LOW_HALF);
    const lanes bad = lanes_greater(IPV4_HEADER + (words){0}, length) | lanes_greater(length, room) |
                      has_bits(ttl_word, 0xfe, 0) | is_martian_ipv4(source);
    const words lowered = ttl_word + LOW_HALF;

    return (struct verdicts){.usual = set_of(good & ~bad),
                             .unicast = ~set_of(is_martian_ipv4(destination)),
                             .multicast = set_of(has_bits(destination, 0xf0, 0xe0)),
                             .tcp = set_of(has_bits(ttl_word, LOW_BYTE << 8, IPPROTO_TCP << 8)),
                             .syn_flag = set_of(has_bits(flags, SYN_IN_WORD, SYN_IN_WORD)),
                             .lengths = length,
                             .ttl_words = choose(equal(ttl_word >> 17, 0x7fff), lowered + 0x10000, lowered),
                             .hosts = destination};
}

VECTOR_FUNCTION lanes is_martian_ipv6(words first, words second)
{
    return equal(first | second, 0) | has_bits(first, LOW_BYTE, 0xff) | has_bits(first, 0xc0ff, 0x80fe);
}

VECTOR_FUNCTION struct verdicts check_ipv6(uint8_t *const *ips, words room)
{
    const struct quad first = words_at(ips, 0), destination = words_at(ips, 24);
    const words ttl_word = first.at[1], flags = words_at(ips, IPV6_HEADER + TCP_FLAGS_WORD).at[0];
    const words length = IPV6_HEADER + number_in(ttl_word), protocol = ttl_word >> 16 & LOW_BYTE;
    const lanes bad = lanes_greater(length, room) | equal(ttl_word >> 25, 0) |
                      equal(protocol, IPPROTO_HOPOPTS) | equal(protocol, IPPROTO_ROUTING) |
                      equal(protocol, IPPROTO_FRAGMENT) | equal(protocol, IPPROTO_DSTOPTS) |
                      equal(protocol, IPPROTO_ICMPV6) | is_martian_ipv6(first.at[2], first.at[3]);

    return (struct verdicts){.usual = set_of(has_bits(first.at[0], 0xf0, 0x60) & ~bad),
                             .unicast = ~set_of(is_martian_ipv6(destination.at[0], destination.at[1])),
                             .multicast = set_of(has_bits(destination.at[0], LOW_BYTE, 0xff)),
                             .tcp = set_of(equal(protocol, IPPROTO_TCP)),
                             .syn_flag = set_of(has_bits(flags, SYN_IN_WORD, SYN_IN_WORD)),
                             .lengths = length,
                             .ttl_words = ttl_word - (1 << 24),
                             .hosts = destination.at[3] ^ destination.at[1] >> 16};
}

VECTOR_FUNCTION void find_headers(struct pipeline *pipeline, unsigned first)
{
    const struct burst *burst = pipeline->burst;

    for (unsigned place = first; place < first + LANES; place += LANES / 2)
        *(pointers *)&pipeline->ips[place] = *(const pointers *)&burst->packets[place] + HEAD_IP_OFFSET +
                                             (*(const pointers *)&burst->metadata[place] >> 48);
    /* Without this, the compiler would extract each pointer from the vectors, which is slower than a load. */
    rte_compiler_barrier();
}

/* Adds the verdicts on some of the LANES packets that begin at `first`, and ignores those on the others. */
VECTOR_FUNCTION void add_verdicts(struct pipeline *pipeline, unsigned first, packet_set some,
                                  struct verdicts own)
{
    const packet_set usual = own.usual & some;

    pipeline->eligible |= (usual & own.unicast) << first;
    pipeline->multicast |= (usual & own.multicast & ~own.tcp) << first;
    pipeline->tcp |= (usual & own.tcp) << first;
    pipeline->syns |= (usual & own.tcp & own.syn_flag) << first;
}

static TARGET void check_vectors(struct pipeline *pipeline)
{
    struct burst *burst = pipeline->burst;
    const unsigned count = burst->count;
    const uint32_t first_link = burst->metadata[0].port & PACKET_LINK_MASK;
    packet_set to_link_group = 0, on_first_link = 0;

    /* The spare lanes repeat the first packet, so that they too have a header to read. */
    for (unsigned place = count; place % LANES; place++) {
        burst->packets[place] = burst->packets[0];
        burst->metadata[place] = burst->metadata[0];
    }
    pipeline->eligible = pipeline->multicast = pipeline->ipv6 = pipeline->tcp = pipeline->syns = 0;
    for (unsigned first = 0; first < count; first += LANES) {
        const words length_and_port = every_other_word(&burst->metadata[first], 0);
        const words type = every_other_word(&burst->metadata[first], 1) & LOW_HALF;
        const lanes is_ipv6 = equal(type, RTE_BE16(RTE_ETHER_TYPE_IPV6));
        const packet_set ipv4 = set_of(equal(type, RTE_BE16(RTE_ETHER_TYPE_IPV4))), ipv6 = set_of(is_ipv6);
        words lengths = {0}, ttl_words = {0}, hosts = {0};

        find_headers(pipeline, first);
        on_first_link |= set_of(has_bits(length_and_port, PACKET_LINK_MASK << 16, first_link << 16)) << first;
        to_link_group |= set_of(has_bits(length_and_port, PACKET_MULTICAST << 16, PACKET_MULTICAST << 16))
                         << first;
        if (ipv4) {
            const struct verdicts own = check_ipv4(&pipeline->ips[first], length_and_port & LOW_HALF);

            add_verdicts(pipeline, first, ipv4, own);
            lengths = own.lengths;
            ttl_words = own.ttl_words;
            hosts = own.hosts;
        }
        if (ipv6) {
            const struct verdicts own = check_ipv6(&pipeline->ips[first], length_and_port & LOW_HALF);

            add_verdicts(pipeline, first, ipv6, own);
            pipeline->ipv6 |= ipv6 << first;
            lengths = choose(is_ipv6, own.lengths, lengths);
            ttl_words = choose(is_ipv6, own.ttl_words, ttl_words);
            hosts = choose(is_ipv6, own.hosts, hosts);
        }
        *(words *)&pipeline->lengths[first] = lengths;
        *(words *)&pipeline->ttl_words[first] = ttl_words;
        *(words *)&pipeline->hosts[first] = hosts;
    }
    pipeline->eligible &= all_packets(burst) & ~to_link_group;
    pipeline->multicast &= all_packets(burst);
    pipeline->link_samples = packet_bit(0) | (all_packets(burst) & ~on_first_link);
}

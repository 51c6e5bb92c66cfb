/*
 * Gives random bursts to each version of the fast path's vector steps that this CPU can run. It prints as
 * JSON how many bursts each vector version judged otherwise than the plain one, and how often each verdict
 * came up.
 */
#include <stdio.h>
#include <stdlib.h>

#include "../../dataplane/fast_path/versions.h"
#include "../../dataplane/packet/checksum.h"

enum { BURSTS = 50000, HEADERS_SIZE = 64 };

static bool one_in(unsigned count)
{
    return random() % count == 0;
}

/* Half of the bytes are ones at which some verdict changes. */
static uint8_t any_byte(void)
{
    static const uint8_t edges[] = {0,    1,    2,    6,    19,   20,   43,   44,   58,
                                    60,   0x44, 0x45, 0x46, 126,  0x7f, 0x80, 0xbf, 0xc0,
                                    0xdf, 0xe0, 0xef, 0xf0, 0xfd, 0xfe, 0xff};

    return one_in(2) ? edges[random() % sizeof(edges)] : (uint8_t)random();
}

static void vary_address(uint8_t *address, size_t size)
{
    if (one_in(8))
        address[0] = any_byte();
    if (one_in(16))
        memset(address, one_in(2) ? 0 : 0xff, one_in(2) ? size : size / 2);
    if (one_in(16))
        *(any_uint16 *)address = 0xfe | any_byte() << 8;
}

/* Writes valid headers, and then spoils some. Returns the length that the packet had before that. */
static uint16_t write_headers(uint8_t *ip, bool is_ipv6)
{
    struct rte_ipv4_hdr *ipv4 = (void *)ip;
    const uint16_t length = one_in(8) ? IPV6_HEADER : IPV6_HEADER + random() % 9000;
    const uint8_t protocol = one_in(2) ? IPPROTO_TCP : any_byte();

    for (unsigned i = 0; i < HEADERS_SIZE; i++)
        ip[i] = random();
    if (is_ipv6)
        *(struct rte_ipv6_hdr *)ip =
            (struct rte_ipv6_hdr){.vtc_flow = RTE_BE32(6U << 28),
                                  .payload_len = rte_cpu_to_be_16(length - IPV6_HEADER),
                                  .proto = protocol,
                                  .hop_limits = any_byte(),
                                  .src_addr = RTE_IPV6(0x2001, 0xdb8, 0, 0, 0, 0, 0, 1),
                                  .dst_addr = RTE_IPV6(0x2001, 0xdb8, 0, 0, 0, 0, 0, 2)};
    else
        *ipv4 = (struct rte_ipv4_hdr){.version_ihl = RTE_IPV4_VHL_DEF,
                                      .total_length = rte_cpu_to_be_16(one_in(16) ? any_byte() : length),
                                      .time_to_live = any_byte(),
                                      .next_proto_id = protocol,
                                      .src_addr = random(),
                                      .dst_addr = random()};
    vary_address((uint8_t *)ip_source_bytes(ip, is_ipv6), is_ipv6 ? 16 : 4);
    vary_address((uint8_t *)ip_destination_bytes(ip, is_ipv6), is_ipv6 ? 16 : 4);
    if (one_in(4))
        ip[random() % HEADERS_SIZE] = any_byte();
    /* The ID makes the header's sum right, so that the checksum field itself can have any value. */
    if (!is_ipv6 && !one_in(16)) {
        ipv4->hdr_checksum = any_byte() | any_byte() << 8;
        ipv4->packet_id = 0;
        ipv4->packet_id = checksum_finish(checksum_sum(ip, IPV4_HEADER));
    }
    return length;
}

static void fill(struct burst *burst)
{
    static alignas(RTE_CACHE_LINE_SIZE)
        uint8_t heads[BURST_MAX][RTE_ALIGN_CEIL(HEAD_IP_OFFSET + 2 * HEADERS_SIZE, RTE_CACHE_LINE_SIZE)];
    const unsigned ipv6_share = random() % 3;

    burst->count = 1 + random() % BURST_MAX;
    for (unsigned place = 0; place < burst->count; place++) {
        const bool is_ipv6 = random() % 2 < ipv6_share;
        const uint16_t l3_offset = one_in(4) ? RTE_VLAN_HLEN : 0,
                       port = (one_in(2) ? 300 : random() % LINK_MAX) | (one_in(8) ? random() * LINK_MAX : 0);
        const rte_be16_t type =
            is_ipv6 != one_in(32) ? RTE_BE16(RTE_ETHER_TYPE_IPV6) : RTE_BE16(RTE_ETHER_TYPE_IPV4);

        burst->packets[place] = (struct rte_mbuf *)heads[place];

        const uint16_t length = write_headers(head_ip_header(burst->packets[place]) + l3_offset, is_ipv6);
        burst_set_metadata(burst, place, port,
                           one_in(32) ? SEE_MBUF : length + (one_in(4) ? random() % 3 - 1 : 0),
                           one_in(32) ? RTE_BE16(RTE_ETHER_TYPE_ARP) : type, l3_offset);
    }
}

static bool agree(const struct pipeline *one, const struct pipeline *other)
{
    const packet_set taken = one->eligible | one->multicast;
    const packet_set differences =
        (one->ipv6 ^ other->ipv6) | (one->tcp ^ other->tcp) | (one->syns ^ other->syns);

    PACKET_FOREACH (place, taken)
        if (one->ips[place] != other->ips[place] || one->lengths[place] != other->lengths[place] ||
            one->ttl_words[place] != other->ttl_words[place] || one->hosts[place] != other->hosts[place])
            return false;
    return one->eligible == other->eligible && one->multicast == other->multicast &&
           one->link_samples == other->link_samples && !(differences & taken);
}

static struct adjacencies table = {.epoch = 5 * EPOCH_STEP};

/* Gives each packet a route and an adjacency, of which half have one bit wrong. */
static void add_adjacencies(struct pipeline *pipeline, bool has_routes)
{
    for (unsigned place = 0; place < pipeline->burst->count; place++) {
        const uint32_t vrf = random() % VRF_MAX, scope = host_scope(vrf, pipeline->ipv6 & packet_bit(place));
        const uint32_t word = pipeline->hosts[place];
        const uint32_t hop = has_routes ? random() : HOP_ON_LINK | random() % NEXT_HOP_MAX;
        struct adjacency *adjacency = &table.entries[adjacency_place(hop, scope, word)];

        pipeline->vrfs[place] = vrf;
        pipeline->hops[place] = has_routes ? hop : 0;
        *adjacency = (struct adjacency){.key = adjacency_key(table.epoch, hop, scope, word),
                                        .hop = hop,
                                        .mtu = pipeline->lengths[place] + random() % 8 - 1,
                                        .output = any_byte() | (one_in(2) ? random() : 0)};
        if (one_in(2))
            ((uint8_t *)&adjacency->key)[random() % 16] ^= 1 << random() % 8;
    }
}

/* The levels are counted from the bottom, so IPv4 has only the first two. */
enum { LEVELS = 14, NODES_PER_LEVEL = 4 };

static trie_entry roots[2][TRIE_ROOT_SIZE], trie_nodes[LEVELS][NODES_PER_LEVEL * TRIE_NODE_SIZE];
static struct trie tries[2] = {{roots[0], 1001}, {roots[1], 1002}};

trie_entry *trie_nodes_end = (trie_entry *)(trie_nodes + LEVELS);

static void fill_entries(trie_entry *entries, size_t count, unsigned levels_below)
{
    for (size_t i = 0; i < count; i++)
        if (levels_below > 0 && !one_in(levels_below + 1))
            entries[i] =
                &trie_nodes[levels_below - 1][random() % NODES_PER_LEVEL * TRIE_NODE_SIZE] - trie_nodes_end;
        else
            entries[i] = one_in(4) ? 0 : random();
}

static void fill_tries(void)
{
    fill_entries(roots[0], TRIE_ROOT_SIZE, 2);
    fill_entries(roots[1], TRIE_ROOT_SIZE, LEVELS);
    for (unsigned level = 0; level < LEVELS; level++)
        fill_entries(trie_nodes[level], RTE_DIM(trie_nodes[level]), level);
}

static bool walks_alike(const struct version *version, const struct pipeline *checked, bool is_ipv6)
{
    const packet_set packets = checked->eligible & (is_ipv6 ? checked->ipv6 : ~checked->ipv6);
    struct pipeline plain = *checked, own = *checked;

    /* As after a vector check, the empty places have a header to read. */
    for (unsigned place = checked->burst->count; place < BURST_MAX; place++)
        own.ips[place] = own.ips[0];
    walk_plainly(&plain, packets, &tries[is_ipv6], is_ipv6);
    version->walk(&own, packets, &tries[is_ipv6], is_ipv6);
    return memcmp(plain.hops, own.hops, sizeof(own.hops)) == 0;
}

static bool checks_alike(const struct version *version, const struct pipeline *plain)
{
    struct pipeline own;

    memset(&own, 0xff, sizeof(own));
    own.burst = plain->burst;
    version->check(&own);
    return agree(plain, &own);
}

static bool matches_alike(const struct version *version, const struct pipeline *checked, bool has_routes)
{
    struct pipeline plain = *checked, own = *checked;

    if (match_plainly(&plain, &table, has_routes) != version->match(&own, &table, has_routes))
        return false;
    if ((plain.on_link ^ own.on_link) & all_packets(checked->burst))
        return false;
    PACKET_FOREACH (place, all_packets(checked->burst))
        if (plain.hops[place] != own.hops[place] || plain.adjacencies[place] != own.adjacencies[place] ||
            plain.outputs[place] != own.outputs[place])
            return false;
    return true;
}

static bool disagrees(const struct version *version, const struct pipeline *plain, bool has_routes)
{
    return !checks_alike(version, plain) || !matches_alike(version, plain, has_routes) ||
           !walks_alike(version, plain, false) || !walks_alike(version, plain, true);
}

int main(void)
{
    const bool has_avx512 = __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq");
    unsigned avx2 = 0, avx512 = 0, eligible = 0, multicast = 0, syns = 0, refused = 0, found = 0, missed = 0;

    for (unsigned i = 0; i < BURSTS; i++) {
        const bool has_routes = one_in(2);
        struct burst burst;
        struct pipeline plain = {.burst = &burst};

        if (i % 1000 == 0)
            fill_tries();
        fill(&burst);
        check_plainly(&plain);
        add_adjacencies(&plain, has_routes);
        avx2 += __builtin_cpu_supports("avx2") && disagrees(&avx2_version, &plain, has_routes);
        avx512 += has_avx512 && disagrees(&avx512_version, &plain, has_routes);
        eligible += __builtin_popcountl(plain.eligible);
        multicast += __builtin_popcountl(plain.multicast);
        syns += __builtin_popcountl(plain.syns & plain.eligible);
        refused += __builtin_popcountl(all_packets(&burst) & ~plain.eligible & ~plain.multicast);

        const packet_set hits = match_plainly(&plain, &table, has_routes);
        found += __builtin_popcountl(hits);
        missed += __builtin_popcountl(all_packets(&burst) & ~hits);
    }
    printf("{\"disagreements\": {\"avx2\": %u, \"avx512\": %u}, "
           "\"verdicts\": {\"eligible\": %u, \"multicast\": %u, \"syns\": %u, \"refused\": %u, "
           "\"found\": %u, \"missed\": %u}}\n",
           avx2, avx512, eligible, multicast, syns, refused, found, missed);
    return 0;
}

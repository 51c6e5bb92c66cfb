/* Nothing is dropped here. ip/check.c checks each ineligible packet again, and drops the bad ones. */
#include "fast_path/batches.h"

#include <emmintrin.h>

#include "fit/mss_sessions.h"
#include "packet/headers.h"

/*
 * A TCP segment with any of `slow_flags` is ineligible. Bit 0x100 counts as always set, so it excludes all
 * TCP. In a later fragment this reads payload as flags, which at worst sends it to the slow path.
 */
static inline bool is_eligible_protocol(uint8_t protocol, const void *payload, unsigned slow_flags)
{
    return protocol != IPPROTO_TCP ||
           !((((const struct rte_tcp_hdr *)payload)->tcp_flags | 0x100) & slow_flags);
}

/*
 * Both return the IP packet's length, or 0 if it is ineligible. The caller checks the addresses, and sums
 * them once for the whole batch.
 */
static inline uint32_t eligible_ipv4_length(const struct rte_ipv4_hdr *ip, uint32_t room,
                                            uint64_t address_sum, unsigned slow_flags)
{
    const any_uint32 *words = (const any_uint32 *)ip;
    uint32_t first = words[0], third = words[2];
    uint64_t sum = address_sum + first + words[1] + third;
    uint32_t length = rte_bswap32(first) & 0xffff;

    /* A correct header sums to 0xffff in one's complement, so its ordinary sum is a multiple of 0xffff. */
    return (uint8_t)first == RTE_IPV4_VHL_DEF && length >= IPV4_HEADER && length <= room &&
                   sum % 0xffff == 0 && (uint8_t)third > 1 &&
                   is_eligible_protocol(third >> 8, ip + 1, slow_flags)
               ? length
               : 0;
}

static inline uint32_t eligible_ipv6_length(const struct rte_ipv6_hdr *ip, uint32_t room, unsigned slow_flags)
{
    uint32_t length = IPV6_HEADER + rte_be_to_cpu_16(ip->payload_len);

    /* ICMPv6 is ineligible because it may be neighbour discovery, which a bridge must relay. */
    return ip_is_ipv6(ip) && length <= room && ip->hop_limits > 1 && !ipv6_is_extension(ip->proto) &&
                   ip->proto != IPPROTO_ICMPV6 && is_eligible_protocol(ip->proto, ip + 1, slow_flags)
               ? length
               : 0;
}

/* All packets of a batch have these addresses. They are copied so that they can stay in registers. */
struct addresses {
    uint64_t ipv4, ipv4_sum;
    __m128i ipv6_source, ipv6_destination;
};

static __rte_always_inline struct addresses addresses_of(const void *ip, bool is_ipv6)
{
    const struct rte_ipv6_hdr *ipv6 = ip;
    uint64_t ipv4 = *(const any_uint64 *)&((const struct rte_ipv4_hdr *)ip)->src_addr;

    if (!is_ipv6)
        return (struct addresses){.ipv4 = ipv4, .ipv4_sum = (ipv4 >> 32) + (uint32_t)ipv4};
    return (struct addresses){.ipv6_source = *(const __m128i_u *)&ipv6->src_addr,
                              .ipv6_destination = *(const __m128i_u *)&ipv6->dst_addr};
}

static __rte_always_inline bool are_equal(struct addresses a, struct addresses b, bool is_ipv6)
{
    if (!is_ipv6)
        return a.ipv4 == b.ipv4;
    return _mm_movemask_epi8(_mm_cmpeq_epi8(a.ipv6_source, b.ipv6_source) &
                             _mm_cmpeq_epi8(a.ipv6_destination, b.ipv6_destination)) == 0xffff;
}

static __rte_always_inline uint32_t eligible_length(const void *ip, uint32_t room, struct addresses addresses,
                                                    unsigned slow_flags, bool is_ipv6)
{
    return is_ipv6 ? eligible_ipv6_length(ip, room, slow_flags)
                   : eligible_ipv4_length(ip, room, addresses.ipv4_sum, slow_flags);
}

static __rte_always_inline bool is_routable(const void *ip, bool is_ipv6)
{
    const struct rte_ipv4_hdr *ipv4 = ip;
    const struct rte_ipv6_hdr *ipv6 = ip;

    if (!is_ipv6)
        return ipv4_is_routable(ipv4->src_addr) && ipv4_is_routable(ipv4->dst_addr);
    return ipv6_is_routable(address_from_ipv6(&ipv6->src_addr)) &&
           ipv6_is_routable(address_from_ipv6(&ipv6->dst_addr));
}

/*
 * Fills in the batch that begins at `first`, and returns where the next begins. Returns `first` if that
 * packet is ineligible.
 */
static __rte_always_inline unsigned extend_batch(struct burst *burst, unsigned l3_offset, unsigned first,
                                                 unsigned count, struct batch *batch, unsigned slow_flags,
                                                 bool is_ipv6)
{
    const rte_be16_t type = is_ipv6 ? RTE_BE16(RTE_ETHER_TYPE_IPV6) : RTE_BE16(RTE_ETHER_TYPE_IPV4);
    const uint8_t *ip = head_ip_header(burst->packets[first]) + l3_offset;
    const struct addresses addresses = addresses_of(ip, is_ipv6);
    uint32_t longest = 0, bytes = 0;
    size_t next = first;

    if (unlikely(!is_routable(ip, is_ipv6)))
        return first;
    for (;;) {
        uint32_t room = burst->metadata[next].length,
                 length = eligible_length(ip, room, addresses, slow_flags, is_ipv6);

        if (unlikely(!length))
            break;
        if (length != room)
            burst->metadata[next].length = length;
        if (length > longest)
            longest = length;
        bytes += length;
        if (++next == count)
            break;
        ip = head_ip_header(burst->packets[next]) + l3_offset;
        if (!are_equal(addresses_of(ip, is_ipv6), addresses, is_ipv6) || burst->metadata[next].type != type)
            break;
    }
    batch->kind = is_ipv6 ? BATCH_IPV6 : BATCH_IPV4;
    batch->longest = longest;
    batch->bytes = bytes;
    return next;
}

void batches_find(struct burst *burst, unsigned l3_offset, struct batches *batches)
{
    /* SYNs take the slow path to be clamped. While any MSS session exists, all TCP does. */
    const unsigned slow_flags = mss_sessions_exist() ? 0x100 : RTE_TCP_SYN_FLAG, count = burst->count;
    unsigned ipv4_count = 0, ipv6_count = 0;
    struct batch *batch = batches->batches;

    for (unsigned first = 0, next; first < count; first = next, batch++) {
        const void *ip = head_ip_header(burst->packets[first]) + l3_offset;

        next = first;
        if (burst->metadata[first].type == RTE_BE16(RTE_ETHER_TYPE_IPV4)) {
            next = extend_batch(burst, l3_offset, first, count, batch, slow_flags, false);
            batches->ipv4_destinations[ipv4_count] =
                rte_be_to_cpu_32(((const struct rte_ipv4_hdr *)ip)->dst_addr);
            batch->lookup = ipv4_count++;
        } else if (burst->metadata[first].type == RTE_BE16(RTE_ETHER_TYPE_IPV6)) {
            next = extend_batch(burst, l3_offset, first, count, batch, slow_flags, true);
            batches->ipv6_destinations[ipv6_count] = ((const struct rte_ipv6_hdr *)ip)->dst_addr;
            batch->lookup = ipv6_count++;
        }
        if (unlikely(next == first)) {
            batch->kind = BATCH_INELIGIBLE;
            next++;
        }
        batch->first = first;
        batch->count = next - first;
    }
    batches->count = batch - batches->batches;
    batches->ipv4_count = ipv4_count;
    batches->ipv6_count = ipv6_count;
}

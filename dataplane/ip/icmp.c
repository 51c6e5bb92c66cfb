#include "ip/icmp.h"

#include <netinet/icmp6.h>
#include <netinet/ip.h>
#include <netinet/ip_icmp.h>

#include "base/quota.h"
#include "capture/capture.h"
#include "capture/hints.h"
#include "packet/checksum.h"
#include "packet/headers.h"
#include "packet/packet_list.h"
#include "tables/links.h"
#include "tables/routes.h"

enum {
    ICMP_HEADER = 8,
    IPV4_ERROR_MAX = 576, /* See RFC 1812 section 4.3.2.3. */
    IPV6_ERROR_MAX = 1280,
    HOP_LIMIT = 64,
    /* Too-big has its own rate limit, because a sender that does not get it keeps losing packets. */
    TOO_BIG_PER_SECOND = 10000,
    TOO_BIG_BURST = 1000,
    OTHERS_PER_SECOND = 1000,
    OTHERS_BURST = 100,
};

struct icmp_kind {
    uint8_t type, code;
};

/* Each reason has its IPv4 message and then its IPv6 message. Type 0 means that none is sent. */
static const struct icmp_kind kinds[DROP_REASON_COUNT][2] = {
    [DROP_ttl_exceeded] = {{ICMP_TIME_EXCEEDED, ICMP_EXC_TTL},
                           {ICMP6_TIME_EXCEEDED, ICMP6_TIME_EXCEED_TRANSIT}},
    [DROP_no_route] = {{ICMP_DEST_UNREACH, ICMP_NET_UNREACH}, {ICMP6_DST_UNREACH, ICMP6_DST_UNREACH_NOROUTE}},
    [DROP_link_down] = {{ICMP_DEST_UNREACH, ICMP_NET_UNREACH},
                        {ICMP6_DST_UNREACH, ICMP6_DST_UNREACH_NOROUTE}},
    [DROP_prohibited] = {{ICMP_DEST_UNREACH, ICMP_PKT_FILTERED},
                         {ICMP6_DST_UNREACH, ICMP6_DST_UNREACH_ADMIN}},
    [DROP_neighbour_failed] = {{ICMP_DEST_UNREACH, ICMP_HOST_UNREACH},
                               {ICMP6_DST_UNREACH, ICMP6_DST_UNREACH_ADDR}},
    [DROP_no_path] = {{ICMP_DEST_UNREACH, ICMP_HOST_UNREACH}, {ICMP6_DST_UNREACH, ICMP6_DST_UNREACH_ADDR}},
    [DROP_no_connection] = {{ICMP_DEST_UNREACH, ICMP_HOST_UNREACH},
                            {ICMP6_DST_UNREACH, ICMP6_DST_UNREACH_ADDR}},
    [DROP_beyond_scope] = {{0}, {ICMP6_DST_UNREACH, ICMP6_DST_UNREACH_BEYONDSCOPE}},
    [DROP_too_big] = {{ICMP_DEST_UNREACH, ICMP_FRAG_NEEDED}, {ICMP6_PACKET_TOO_BIG, 0}},
};

static _Thread_local struct shared_limit too_big_limit, others_limit;
/* This list needs no limit of its own, because errors are rate-limited and it is emptied in every round. */
static _Thread_local struct packet_list errors;

static bool is_icmp_error(const struct headers *headers, uint32_t size)
{
    if (headers->protocol != (headers->is_ipv6 ? IPPROTO_ICMPV6 : IPPROTO_ICMP))
        return false;
    if (headers->ip_size >= size)
        return true;

    uint8_t type = headers->bytes[headers->ip_size];
    if (headers->is_ipv6)
        return !(type & ICMP6_INFOMSG_MASK) || type == ND_REDIRECT;
    return type == ICMP_DEST_UNREACH || type == ICMP_SOURCE_QUENCH || type == ICMP_REDIRECT ||
           type == ICMP_TIME_EXCEEDED || type == ICMP_PARAMETERPROB || type > NR_ICMP_TYPES;
}

void *icmp_quoted_header(const struct headers *headers, uint32_t size)
{
    uint32_t start = headers->ip_size + ICMP_HEADER, least = headers->is_ipv6 ? IPV6_HEADER : IPV4_HEADER;

    if (headers->is_fragment || start + least > size || !is_icmp_error(headers, size))
        return NULL;

    uint8_t type = headers->bytes[headers->ip_size];
    bool is_known = headers->is_ipv6 ? type >= ICMP6_DST_UNREACH && type <= ICMP6_PARAM_PROB
                                     : type == ICMP_DEST_UNREACH || type == ICMP_TIME_EXCEEDED ||
                                           type == ICMP_PARAMETERPROB;
    return is_known && ip_is_ipv6(headers->bytes + start) == headers->is_ipv6 ? headers->bytes + start : NULL;
}

/* RFC 1812 section 4.3.2.7 and RFC 4443 section 2.4 say which packets must not get an error. */
static bool may_answer(const struct rte_mbuf *packet, const struct headers *headers, enum drop_reason reason)
{
    bool to_group = packet->port & PACKET_MULTICAST || address_is_multicast(headers->destination) ||
                    (!headers->is_ipv6 && !address_is_routable(headers->destination));

    if (is_icmp_error(headers, packet->data_len))
        return false;
    if (!headers->is_ipv6)
        return !to_group && !headers->is_later_fragment && address_is_routable(headers->source);
    return (!to_group || reason == DROP_too_big) &&
           (ipv6_is_routable(headers->source) || ipv6_is_link_local(headers->source));
}

static void write_ip_header(void *ip, const struct headers *about, union address source)
{
    if (about->is_ipv6) {
        struct rte_ipv6_hdr *ipv6 = ip;

        *ipv6 = (struct rte_ipv6_hdr){.vtc_flow = RTE_BE32(6 << 28),
                                      .proto = IPPROTO_ICMPV6,
                                      .hop_limits = HOP_LIMIT,
                                      .dst_addr = about->ipv6->src_addr};
        memcpy(&ipv6->src_addr, source.bytes, sizeof(source));
    } else {
        /* DF is set, so the constant ID does no harm (RFC 6864). */
        *(struct rte_ipv4_hdr *)ip = (struct rte_ipv4_hdr){.version_ihl = RTE_IPV4_VHL_DEF,
                                                           .type_of_service = IPTOS_PREC_INTERNETCONTROL,
                                                           .fragment_offset = RTE_BE16(RTE_IPV4_HDR_DF_FLAG),
                                                           .time_to_live = HOP_LIMIT,
                                                           .next_proto_id = IPPROTO_ICMP,
                                                           .src_addr = source.words[3],
                                                           .dst_addr = about->ipv4->src_addr};
    }
}

static void write_error(struct rte_mbuf *error, const struct rte_mbuf *packet, const struct headers *about,
                        union address source, struct icmp_kind kind, uint32_t mtu)
{
    uint32_t ip_size = about->is_ipv6 ? IPV6_HEADER : IPV4_HEADER;
    uint32_t room = (about->is_ipv6 ? IPV6_ERROR_MAX : IPV4_ERROR_MAX) - ip_size - ICMP_HEADER;
    uint32_t icmp_size = ICMP_HEADER + RTE_MIN(room, (uint32_t)packet->data_len);
    uint8_t *ip = (uint8_t *)rte_pktmbuf_append(error, ip_size + icmp_size);
    /* ICMP and ICMPv6 errors have the same layout, so one struct serves both. */
    struct icmp6_hdr icmp = {
        .icmp6_type = kind.type, .icmp6_code = kind.code, .icmp6_mtu = rte_cpu_to_be_32(mtu)};

    write_ip_header(ip, about, source);
    ip_set_length(ip, ip_size + icmp_size);
    icmp.icmp6_cksum = checksum_finish((uint64_t)checksum_sum(&icmp, ICMP_HEADER) +
                                       checksum_sum(about->bytes, icmp_size - ICMP_HEADER) +
                                       (about->is_ipv6 ? ip_pseudo_sum(ip, IPPROTO_ICMPV6, icmp_size) : 0));
    memcpy(ip + ip_size, &icmp, ICMP_HEADER);
    memcpy(ip + ip_size + ICMP_HEADER, about->bytes, icmp_size - ICMP_HEADER);
}

static void answer(const struct rte_mbuf *packet, enum drop_reason reason, uint32_t mtu)
{
    const struct link *link = packet_link(packet);
    struct headers headers;

    headers_parse(&headers, packet_data(packet), packet->data_len);
    struct icmp_kind kind = kinds[reason][headers.is_ipv6];
    const struct icmp_sources *own = &link_or_bridge(link)->icmp_sources[link_or_bridge(link)->icmp_side];
    union address source = headers.is_ipv6 ? own->ipv6 : own->ipv4;
    if (kind.type == 0 || !may_answer(packet, &headers, reason))
        return;
    if (address_is_unset(source)) {
        count(EVENT_icmp_no_source);
        return;
    }
    if (!(reason == DROP_too_big
              ? shared_limit_allows(&too_big_limit, link->vrf->number, TOO_BIG_PER_SECOND, TOO_BIG_BURST)
              : shared_limit_allows(&others_limit, link->vrf->number, OTHERS_PER_SECOND, OTHERS_BURST))) {
        count(EVENT_icmp_rate_limited);
        return;
    }

    /* If NAT may have changed the packet, the error goes through Linux, which knows the real sender. */
    bool is_for_twin = packet->port & (PACKET_FROM_TWIN | PACKET_OFFLOADED);
    struct rte_mbuf *error =
        packet_create(link->number | PACKET_OWN_ERROR | (is_for_twin ? PACKET_FOR_TWIN : 0));
    if (!error) {
        count_drop(DROP_no_buffer, &(struct dropped){.packet = packet});
        return;
    }
    write_error(error, packet, &headers, source, kind, mtu);
    packet_list_append(&errors, error);
    count(EVENT_icmp_sent);
    if (reason != DROP_too_big) {
        TRACE(packet, "answer ICMP %s", reason == DROP_ttl_exceeded ? "time exceeded" : "unreachable");
        return;
    }
    TRACE(packet, "answer ICMP too-big, with MTU %u", mtu);
    if (packet_is_as_received(packet))
        hint_note(HINT_TOO_BIG, packet, packet->pkt_len);
}

void icmp_refuse(struct rte_mbuf *packet, enum drop_reason reason)
{
    answer(packet, reason, 0);
    drop(packet, reason);
}

void icmp_refuse_too_big(struct rte_mbuf *packet, uint32_t mtu)
{
    answer(packet, DROP_too_big, mtu);
    drop(packet, DROP_too_big);
}

struct rte_mbuf *icmp_take_error(void)
{
    return packet_list_take(&errors);
}

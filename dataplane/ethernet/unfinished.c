#include "ethernet/unfinished.h"

#include <rte_hash_crc.h>
#include <rte_sctp.h>
#include <rte_udp.h>

#include "packet/checksum.h"
#include "packet/segment.h"

enum { UDP_HEADER = sizeof(struct rte_udp_hdr), UDP_CHECKSUM = offsetof(struct rte_udp_hdr, dgram_cksum) };
enum { GRE_HEADER = 4, GRE_HAS_CHECKSUM = 0x80, TUNNEL_HEADER_MAX = 8 };

/* Linux does not name the protocol, but only SCTP has its checksum at this offset. */
static bool is_sctp(const struct unfinished *whole)
{
    return whole->checksum - whole->transport == offsetof(struct rte_sctp_hdr, cksum);
}

/* Returns whether a whole IP packet begins at `start` and ends with the frame. */
static bool parse_ip(struct headers *headers, uint8_t *frame, uint32_t start, uint32_t size)
{
    const struct rte_ipv4_hdr *ipv4 = (const void *)(frame + start);
    const struct rte_ipv6_hdr *ipv6 = (const void *)(frame + start);
    uint32_t length = size - start;

    if (start + IPV4_HEADER > size)
        return false;
    if (ip_is_ipv6(ipv6) ? IPV6_HEADER + (uint32_t)rte_be_to_cpu_16(ipv6->payload_len) != length
                         : ipv4->version != 4 || rte_be_to_cpu_16(ipv4->total_length) != length ||
                               rte_ipv4_hdr_len(ipv4) < IPV4_HEADER || rte_ipv4_hdr_len(ipv4) > length)
        return false;
    headers_parse(headers, frame + start, length);
    return !headers->is_fragment;
}

/* This searches for the inner IP header, so that it need not know VXLAN, Geneve or any other format. */
static bool find_inner_ip(struct unfinished *whole, struct headers *headers, uint8_t *frame)
{
    uint32_t start = whole->tunnel;

    if (whole->tunnel + TUNNEL_HEADER_MAX > whole->transport)
        return false;
    if (headers->protocol == IPPROTO_UDP)
        start += UDP_HEADER;
    else if (headers->protocol == IPPROTO_GRE)
        start += frame[start] & GRE_HAS_CHECKSUM ? 2 * GRE_HEADER : GRE_HEADER;
    else if (headers->protocol != IPPROTO_IPIP && headers->protocol != IPPROTO_IPV6)
        return false;
    whole->tunnel_protocol = headers->protocol;
    for (whole->inner_ip = start; whole->inner_ip < whole->transport; whole->inner_ip++)
        if (parse_ip(headers, frame, whole->inner_ip, whole->size) &&
            whole->inner_ip + headers->ip_size == whole->transport)
            return true;
    return false;
}

static bool plan_segments(struct unfinished *whole, const struct virtio_net_hdr *vnet_header, uint8_t *frame)
{
    struct headers headers;

    /* Linux has removed any VLAN tag, so the IP header follows the Ethernet header directly. */
    whole->ip = whole->inner_ip = RTE_ETHER_HDR_LEN;
    if (!ethertype_is_ip(((const struct rte_ether_hdr *)frame)->ether_type) ||
        !parse_ip(&headers, frame, whole->ip, whole->size))
        return false;
    whole->tunnel = whole->ip + headers.ip_size;
    if (whole->tunnel != whole->transport && !find_inner_ip(whole, &headers, frame))
        return false;

    whole->protocol = headers.protocol;
    whole->step = vnet_header->gso_size;
    whole->is_classic_ecn = vnet_header->gso_type & VIRTIO_NET_HDR_GSO_ECN;
    whole->header_size = whole->transport + (headers.tcp ? headers.tcp_size : UDP_HEADER);
    if (vnet_header->gso_type == VIRTIO_NET_HDR_GSO_UDP_L4)
        return whole->step > 0 && headers.protocol == IPPROTO_UDP && vnet_header->csum_offset == UDP_CHECKSUM;
    return whole->step > 0 && headers.tcp && vnet_header->csum_offset == offsetof(struct rte_tcp_hdr, cksum);
}

bool unfinished_parse(struct unfinished *whole, const struct virtio_net_hdr *vnet_header, uint8_t *frame,
                      uint32_t size)
{
    *whole = (struct unfinished){.frame = frame, .size = size, .header_size = size};
    /* A large segment with a finished checksum was merged on its way here. fit/cut.c checks and cuts it. */
    if (!(vnet_header->flags & VIRTIO_NET_HDR_F_NEEDS_CSUM))
        return true;
    whole->transport = vnet_header->csum_start;
    whole->checksum = vnet_header->csum_start + vnet_header->csum_offset;
    if (whole->transport < RTE_ETHER_HDR_LEN ||
        whole->checksum + (is_sctp(whole) ? sizeof(uint32_t) : sizeof(uint16_t)) > size)
        return false;
    return vnet_header->gso_type == VIRTIO_NET_HDR_GSO_NONE || plan_segments(whole, vnet_header, frame);
}

/* The sender left the pseudo-header's sum in the field. It is summed too, so an error in it is kept. */
static void finish_checksum(uint8_t *start, uint32_t size, uint32_t offset)
{
    uint16_t checksum = checksum_finish(checksum_sum(start, size));

    /* In UDP, zero would mean that there is no checksum. */
    if (checksum == 0 && offset == UDP_CHECKSUM)
        checksum = UINT16_MAX;
    memcpy(start + offset, &checksum, sizeof(checksum));
}

static void finish_crc(uint8_t *start, uint32_t size)
{
    struct rte_sctp_hdr *sctp = (struct rte_sctp_hdr *)start;

    sctp->cksum = 0;
    sctp->cksum = rte_cpu_to_le_32(~rte_hash_crc(start, size, UINT32_MAX));
}

static rte_be16_t less(rte_be16_t length, uint16_t removed)
{
    return rte_cpu_to_be_16(rte_be_to_cpu_16(length) - removed);
}

static rte_be16_t shorten_pseudo_sum(rte_be16_t sum, uint16_t removed)
{
    return checksum_fold((uint64_t)sum + (uint16_t)~rte_cpu_to_be_16(removed));
}

/* The header's checksum is adjusted and not recomputed, so that a wrong one stays wrong. */
static void shorten_ip(void *ip, uint16_t removed, uint16_t number)
{
    struct rte_ipv4_hdr *ipv4 = ip;
    struct rte_ipv6_hdr *ipv6 = ip;

    if (ip_is_ipv6(ip)) {
        ipv6->payload_len = less(ipv6->payload_len, removed);
        return;
    }
    rte_be16_t length = less(ipv4->total_length, removed);
    rte_be16_t id = rte_cpu_to_be_16(rte_be_to_cpu_16(ipv4->packet_id) + number);

    ipv4->hdr_checksum = checksum_replace(ipv4->hdr_checksum, ipv4->total_length, length);
    ipv4->hdr_checksum = checksum_replace(ipv4->hdr_checksum, ipv4->packet_id, id);
    ipv4->total_length = length;
    ipv4->packet_id = id;
}

static void shorten_udp(struct rte_udp_hdr *udp, uint16_t removed)
{
    udp->dgram_len = less(udp->dgram_len, removed);
    udp->dgram_cksum = shorten_pseudo_sum(udp->dgram_cksum, removed);
}

static void finish_tunnel(uint8_t protocol, uint8_t *start, uint32_t size, uint16_t removed)
{
    struct rte_udp_hdr *udp = (struct rte_udp_hdr *)start;

    if (protocol == IPPROTO_UDP && udp->dgram_cksum == 0) {
        udp->dgram_len = less(udp->dgram_len, removed);
    } else if (protocol == IPPROTO_UDP) {
        shorten_udp(udp, removed);
        finish_checksum(start, size, UDP_CHECKSUM);
    } else if (protocol == IPPROTO_GRE && start[0] & GRE_HAS_CHECKSUM) {
        memset(start + GRE_HEADER, 0, GRE_HEADER);
        finish_checksum(start, size, GRE_HEADER);
    }
}

static void finish_segment(const struct unfinished *whole, uint8_t *piece, uint32_t size, bool is_last)
{
    const uint16_t removed = whole->size - size, number = whole->done / whole->step;
    struct rte_tcp_hdr *tcp = (struct rte_tcp_hdr *)(piece + whole->transport);

    shorten_ip(piece + whole->inner_ip, removed, number);
    if (whole->protocol == IPPROTO_TCP) {
        tcp_adjust_piece(tcp, whole->done, is_last, whole->is_classic_ecn);
        tcp->cksum = shorten_pseudo_sum(tcp->cksum, removed);
    } else {
        shorten_udp((struct rte_udp_hdr *)(piece + whole->transport), removed);
    }
    finish_checksum(piece + whole->transport, size - whole->transport, whole->checksum - whole->transport);
    if (whole->inner_ip != whole->ip) {
        shorten_ip(piece + whole->ip, removed, number);
        finish_tunnel(whole->tunnel_protocol, piece + whole->tunnel, size - whole->tunnel, removed);
    }
}

bool unfinished_take(struct unfinished *whole, uint8_t *piece)
{
    const uint32_t size = unfinished_next_size(whole), payload_size = size - whole->header_size;
    const bool is_last = whole->done + size == whole->size;

    memcpy(piece, whole->frame, whole->header_size);
    memcpy(piece + whole->header_size, whole->frame + whole->header_size + whole->done, payload_size);
    /*
     * An unsegmented packet in a tunnel needs only its inner checksum. The sender computed the outer one as
     * if the inner were finished.
     */
    if (whole->step > 0)
        finish_segment(whole, piece, size, is_last);
    else if (is_sctp(whole))
        finish_crc(piece + whole->transport, size - whole->transport);
    else if (whole->checksum > 0)
        finish_checksum(piece + whole->transport, size - whole->transport,
                        whole->checksum - whole->transport);
    whole->done += payload_size;
    return is_last;
}

#include "fit/merge.h"

#include "capture/capture.h"
#include "fit/cut.h"
#include "fit/ecn.h"
#include "packet/checksum.h"
#include "packet/prefetch.h"
#include "packet/tcp_options.h"

/* An open segment is a frame that waits for the NIC, to which its session's next segment may be appended. */
struct open_segment {
    const struct mss_session *session;
    struct rte_mbuf *frame;
    const struct link *link; /* This is NULL if nothing may be appended. */
    /* The queue had this flush count when the frame was added. Once it changes, the frame may be gone. */
    uint64_t flush_count;
    bool is_verified;
};

/* Entries are handed out in turn. With a hash, two sessions that collided would never merge. */
static struct open_segment *open_segment_of(struct mss_session *session)
{
    static _Thread_local struct open_segment places[UINT8_MAX + 1];
    static _Thread_local uint8_t newest;
    struct open_segment *open = &places[atomic_load_explicit(&session->merge_place, memory_order_relaxed)];

    if (likely(open->session == session))
        return open;
    atomic_store_explicit(&session->merge_place, ++newest, memory_order_relaxed);
    places[newest] = (struct open_segment){.session = session};
    return &places[newest];
}

/* Under Accurate ECN the receiver counts packets with a congestion mark, so two must not become one. */
static bool has_counted_mark(const struct headers *headers)
{
    enum { CONGESTION_EXPERIENCED = 3 };
    uint8_t class = headers->is_ipv6 ? headers->bytes[1] >> 4 : headers->ipv4->type_of_service;

    return (class & CONGESTION_EXPERIENCED) == CONGESTION_EXPERIENCED && !ecn_is_classic(headers);
}

static bool is_mergeable_data(const struct rte_mbuf *packet, const struct headers *headers)
{
    const uint8_t allowed = RTE_TCP_PSH_FLAG | RTE_TCP_ECE_FLAG | RTE_TCP_CWR_FLAG;

    return headers->ip_size + TCP_HEADER == headers_basic_size(headers) && !headers->is_fragment &&
           (headers->tcp->tcp_flags & ~allowed) == RTE_TCP_ACK_FLAG &&
           packet->pkt_len > headers->ip_size + headers->tcp_size && !tcp_is_signed(headers) &&
           !has_counted_mark(headers);
}

static bool same_ip_header(const void *first, const struct headers *next)
{
    const struct rte_ipv4_hdr *ipv4 = first;
    const struct rte_ipv6_hdr *ipv6 = first;

    if (next->is_ipv6)
        return ipv6->vtc_flow == next->ipv6->vtc_flow && ipv6->hop_limits == next->ipv6->hop_limits;
    return ipv4->type_of_service == next->ipv4->type_of_service &&
           ipv4->time_to_live == next->ipv4->time_to_live &&
           ipv4->fragment_offset == next->ipv4->fragment_offset;
}

/*
 * Returns whether `next` follows `first` directly, and their flags, acknowledgements, windows and options all
 * agree. Merging then loses nothing.
 */
static bool continues(const struct rte_tcp_hdr *first, uint32_t first_size, const struct headers *next)
{
    const struct rte_tcp_hdr *tcp = next->tcp;

    return rte_be_to_cpu_32(first->sent_seq) + first_size == rte_be_to_cpu_32(tcp->sent_seq) &&
           first->recv_ack == tcp->recv_ack && first->data_off == tcp->data_off &&
           first->tcp_flags == (tcp->tcp_flags & ~RTE_TCP_PSH_FLAG) && first->rx_win == tcp->rx_win &&
           memcmp(first + 1, tcp + 1, next->tcp_size - TCP_HEADER) == 0;
}

/*
 * Prefetches where a segment of the same size would be appended, if it would fit. Otherwise that copy would
 * wait for memory, and hold up every later store.
 */
static void prefetch_room(const struct rte_mbuf *frame, uint32_t size, uint32_t room)
{
    const uint8_t *end = (uint8_t *)packet_data(frame) + frame->data_len;

    if (size <= room)
        prefetch_bytes(end, size);
}

/* Returns whether it has appended the payload. The packet stays with the caller in either case. */
static bool append(struct open_segment *open, const struct rte_mbuf *packet, const struct headers *headers,
                   uint32_t mtu)
{
    uint32_t header_size = headers->ip_size + headers->tcp_size, size = packet->pkt_len - header_size;
    uint32_t length = open->frame->pkt_len - ethernet_header_size(open->link),
             first_size = length - header_size;
    uint8_t *ip = (uint8_t *)packet_data(open->frame) + ethernet_header_size(open->link);
    struct rte_tcp_hdr *tcp = (struct rte_tcp_hdr *)(ip + headers->ip_size);

    if (length + size > mtu || size > rte_pktmbuf_tailroom(open->frame) || !same_ip_header(ip, headers) ||
        !continues(tcp, first_size, headers))
        return false;

    /* A damaged segment is not merged. It goes on unchanged, for its receiver to discard. */
    if (!open->is_verified)
        open->is_verified =
            tcp_sum(ip, tcp, first_size, checksum_sum(ip + header_size, first_size)) == 0xffff;
    uint16_t sum = packet_sum_from(packet, header_size);
    if (!open->is_verified || tcp_sum(headers->bytes, headers->tcp, size, sum) != 0xffff)
        return false;

    /* Besides the payload, the checksum gains the pseudo-header's added length, and PSH if that is new. */
    tcp->cksum =
        checksum_finish((uint64_t)(uint16_t)~tcp->cksum + checksum_at(sum, first_size) +
                        rte_cpu_to_be_16(size) + rte_cpu_to_be_16(headers->tcp->tcp_flags - tcp->tcp_flags));
    tcp->tcp_flags = headers->tcp->tcp_flags;
    ip_set_length(ip, length + size);
    /* The copy comes last, because reading the headers after it would stall until it had finished. */
    packet_append(open->frame, headers->bytes + header_size, size);
    prefetch_room(open->frame, size, mtu - length - size);
    return true;
}

void tcp_merge_or_send(struct rte_mbuf *packet, const struct headers *headers, struct mss_session *session,
                       uint32_t mtu, const struct egress *egress)
{
    struct ethernet_queue *queue = ethernet_own_queue(egress->link);
    struct open_segment *open = open_segment_of(session);
    bool is_mergeable = is_mergeable_data(packet, headers);

    prefetch_upcoming(0, mtu);
    if (is_mergeable && open->link == egress->link && open->flush_count == queue->flush_count &&
        append(open, packet, headers, mtu)) {
        IF_CAPTURING(capture_sent(packet, egress->link, egress->mac, ip_ethertype(headers->bytes)));
        TRACE_END(packet, "send on %s, merged with the segment before", egress->link->name);
        count(EVENT_tcp_merged);
        count(EVENT_forwarded);
        counters.links[egress->link->number].tx_bytes +=
            packet->pkt_len - headers->ip_size - headers->tcp_size;
        rte_pktmbuf_free(packet);
        return;
    }

    const uint32_t length = packet->pkt_len;
    bool is_queued = egress_send(egress, packet);
    counters.events[EVENT_forwarded] += is_queued;
    if (is_mergeable && is_queued) {
        ethernet_gather(queue);
        prefetch_room(packet, length - headers->ip_size - headers->tcp_size, mtu - length);
    }
    *open = (struct open_segment){.session = session,
                                  .frame = packet,
                                  .link = is_queued && is_mergeable ? egress->link : NULL,
                                  .flush_count = queue->flush_count};
}

#include "fit/cut.h"

#include "capture/capture.h"
#include "fit/ecn.h"
#include "fit/piece.h"
#include "packet/checksum.h"
#include "packet/packet_list.h"
#include "packet/prefetch.h"
#include "packet/segment.h"
#include "packet/tcp_options.h"

uint16_t tcp_sum(const void *ip, const struct rte_tcp_hdr *tcp, uint32_t payload_size, uint64_t payload_sum)
{
    uint32_t tcp_size = 4 * (tcp->data_off >> 4);

    return checksum_fold(payload_sum + checksum_sum(tcp, tcp_size) +
                         ip_pseudo_sum(ip, IPPROTO_TCP, tcp_size + payload_size));
}

bool tcp_can_cut(const struct rte_mbuf *packet, const struct headers *headers, uint32_t mtu)
{
    uint32_t header_size = headers->ip_size + headers->tcp_size;

    if (!headers->tcp || headers->is_fragment || headers->is_in_transit || header_size >= mtu)
        return false;
    return !(headers->tcp->tcp_flags & (RTE_TCP_SYN_FLAG | RTE_TCP_RST_FLAG)) && !tcp_is_signed(headers) &&
           packet->pkt_len - header_size <= PIECES_MAX * (mtu - header_size);
}

/* Sums the header fields that differ from piece to piece. */
static uint64_t varying_sum(const struct rte_tcp_hdr *tcp)
{
    return (uint64_t)tcp->sent_seq + rte_cpu_to_be_16(tcp->tcp_flags) + tcp->cksum + tcp->tcp_urp;
}

struct sums {
    uint64_t common;  /* This covers all other fields, and the pseudo-header without a payload. */
    uint64_t payload; /* This covers the payload of the pieces made so far. */
};

/* Returns NULL if no buffer is free. */
static struct rte_mbuf *make_piece(struct rte_mbuf *packet, const struct headers *headers, uint32_t offset,
                                   uint32_t step, const struct egress *egress, struct sums *sums)
{
    uint32_t header_size = headers->ip_size + headers->tcp_size;
    uint32_t left = packet->pkt_len - header_size - offset, size = RTE_MIN(left, step);
    struct rte_mbuf *piece =
        piece_create(packet, headers->bytes, header_size, header_size + offset, size, egress);

    if (!piece)
        return NULL;

    uint8_t *ip = packet_data(piece);
    struct rte_tcp_hdr *tcp = (struct rte_tcp_hdr *)(ip + headers->ip_size);
    uint16_t sum = packet_sum_from(piece, header_size);
    if (!headers->is_ipv6)
        ((struct rte_ipv4_hdr *)ip)->packet_id =
            rte_cpu_to_be_16(rte_be_to_cpu_16(headers->ipv4->packet_id) + offset / step);
    ip_set_length(ip, piece->pkt_len);
    tcp_adjust_piece(tcp, offset, size == left,
                     unlikely(tcp->tcp_flags & RTE_TCP_CWR_FLAG) && ecn_is_classic(headers));
    tcp->cksum = 0;
    tcp->cksum = checksum_finish(sums->common + varying_sum(tcp) + rte_cpu_to_be_16(size) + sum);
    sums->payload += checksum_at(sum, offset);
    return piece;
}

struct packet_list tcp_pieces(struct rte_mbuf *packet, const struct headers *headers, uint32_t mtu,
                              const struct egress *egress)
{
    uint32_t header_size = headers->ip_size + headers->tcp_size;
    uint32_t payload_size = packet->pkt_len - header_size, step = mtu - header_size;
    struct packet_list pieces = {0};
    const uint64_t header_sum = tcp_sum(headers->bytes, headers->tcp, 0, 0);
    struct sums sums = {.common = header_sum + checksum_finish(varying_sum(headers->tcp))};

    for (uint32_t offset = 0; offset < payload_size; offset += step) {
        prefetch_upcoming(header_size + offset, step);

        struct rte_mbuf *piece = make_piece(packet, headers, offset, step, egress, &sums);
        if (!piece) {
            packet_list_free(&pieces);
            drop(packet, DROP_no_buffer);
            return pieces;
        }
        packet_list_append(&pieces, piece);
    }
    /*
     * The pieces' sums add up to the original's, so checking it takes no second pass over the payload. A
     * damaged segment must not leave as pieces with correct checksums.
     */
    if (checksum_fold(header_sum + rte_cpu_to_be_16(payload_size) + sums.payload) != 0xffff) {
        packet_list_free(&pieces);
        drop(packet, DROP_tcp_bad_checksum);
        return pieces;
    }
    TRACE(packet, "fit cut into %u segments of up to %u bytes", (payload_size + step - 1) / step, mtu);
    count(EVENT_tcp_cut);
    return pieces;
}

void tcp_cut(struct rte_mbuf *packet, const struct headers *headers, uint32_t mtu,
             const struct egress *egress)
{
    struct packet_list pieces = tcp_pieces(packet, headers, mtu, egress);

    if (!pieces.first)
        return;
    TRACE_END(packet, "send each on %s%s", egress->link->name, egress_mode_text(egress));
    count_forwarded(packet);
    rte_pktmbuf_free(packet);
    while (pieces.first) {
        count(EVENT_tcp_cut_segments);
        egress_send(egress, packet_list_take(&pieces));
    }
}

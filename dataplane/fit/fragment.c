/*
 * DPDK's rte_ip_frag is not used, because its fragments are chains of buffers. Allowing those would cost
 * every Ethernet port its faster single-buffer send path.
 */
#include "fit/fragment.h"

#include <netinet/ip.h>

#include "capture/capture.h"
#include "fit/piece.h"
#include "packet/packet_list.h"

enum { UNIT = RTE_IPV4_HDR_OFFSET_UNITS, IPV4_HEADER_MAX = 60 };

static uint32_t payload_room(uint32_t mtu, uint32_t header_size)
{
    return (mtu - header_size) / UNIT * UNIT;
}

bool ipv4_can_fragment(const struct rte_mbuf *packet, const struct headers *headers, uint32_t mtu)
{
    return !headers->is_ipv6 && !(headers->ipv4->fragment_offset & RTE_BE16(RTE_IPV4_HDR_DF_FLAG)) &&
           packet->pkt_len - headers->ip_size <= PIECES_MAX * payload_room(mtu, headers->ip_size);
}

/*
 * Builds the header for all fragments but the first, and returns its size. It has only the options that are
 * marked for copying.
 */
static uint32_t make_later_header(const struct headers *headers, uint8_t later[IPV4_HEADER_MAX])
{
    const uint8_t *option = headers->bytes + IPV4_HEADER, *end = headers->bytes + headers->ip_size;
    uint32_t used = IPV4_HEADER;

    memset(later, IPOPT_END, IPV4_HEADER_MAX);
    memcpy(later, headers->bytes, IPV4_HEADER);
    for (uint32_t size; (size = option_size(option, end)) > 0; option += size) {
        if (IPOPT_COPIED(option[0])) {
            memcpy(later + used, option, size);
            used += size;
        }
    }
    used = RTE_ALIGN_CEIL(used, 4);
    later[0] = IPVERSION << 4 | used / 4;
    return used;
}

/* `field` is the fragment field of the original packet, which may itself be a fragment. */
static void place(struct rte_mbuf *fragment, uint16_t field, uint32_t offset, bool is_last)
{
    struct rte_ipv4_hdr *ip = packet_data(fragment);

    ip->fragment_offset = rte_cpu_to_be_16((field + offset / UNIT) | (is_last ? 0 : RTE_IPV4_HDR_MF_FLAG));
    ip_set_length(ip, fragment->pkt_len);
}

void ipv4_fragment(struct rte_mbuf *packet, const struct headers *headers, uint32_t mtu,
                   const struct egress *egress)
{
    uint16_t field = rte_be_to_cpu_16(headers->ipv4->fragment_offset);
    uint32_t payload_size = packet->pkt_len - headers->ip_size;
    uint8_t later[IPV4_HEADER_MAX];
    uint32_t later_size = make_later_header(headers, later);
    struct packet_list fragments = {0};

    if ((field & RTE_IPV4_HDR_OFFSET_MASK) * UNIT + payload_size > UINT16_MAX - IPV4_HEADER) {
        drop(packet, DROP_bad_fragment);
        return;
    }
    for (uint32_t offset = 0; offset < payload_size;) {
        uint32_t header_size = offset == 0 ? headers->ip_size : later_size;
        bool is_last = header_size + payload_size - offset <= mtu;
        uint32_t size = is_last ? payload_size - offset : payload_room(mtu, header_size);
        struct rte_mbuf *fragment = piece_create(packet, offset == 0 ? headers->bytes : later, header_size,
                                                 headers->ip_size + offset, size, egress);

        if (!fragment) {
            packet_list_free(&fragments);
            drop(packet, DROP_no_buffer);
            return;
        }
        place(fragment, field, offset, is_last);
        packet_list_append(&fragments, fragment);
        offset += size;
    }
    TRACE(packet, "fit split into fragments of up to %u bytes", mtu);
    TRACE_END(packet, "send each on %s%s", egress->link->name, egress_mode_text(egress));
    count(EVENT_fragmented);
    count_forwarded(packet);
    rte_pktmbuf_free(packet);
    while (fragments.first) {
        count(EVENT_fragments);
        egress_send(egress, packet_list_take(&fragments));
    }
}

#include "capture/hints.h"

#include <rte_hash_crc.h>

#include "base/clock.h"
#include "packet/tcp_options.h"

_Thread_local struct suspect suspects[SUSPECT_MAX];

void suspect_note(enum suspicion suspicion, const struct rte_mbuf *packet, uint32_t size)
{
    const struct link *link = packet_link(packet);
    /* A host learns a path MTU for each destination apart. */
    const union address ends[2] = {ip_source(packet_data(packet)), suspicion == SUSPECT_TOO_BIG
                                                                       ? ip_destination(packet_data(packet))
                                                                       : NO_ADDRESS};
    struct suspect *suspect = &suspects[rte_hash_crc(ends, sizeof(ends), suspicion) % SUSPECT_MAX];

    if (suspect->suspicion != suspicion || !address_equal(suspect->source, ends[0]) ||
        !address_equal(suspect->destination, ends[1]) || strcmp(suspect->link, link->name) != 0) {
        *suspect = (struct suspect){.source = ends[0], .destination = ends[1], .suspicion = suspicion};
        memcpy(suspect->link, link->name, sizeof(suspect->link));
    }
    if (suspect->times[0] == 0 || worker_now - suspect->times[0] >= milliseconds(MS_PER_S)) {
        memmove(suspect->times + 1, suspect->times, sizeof(suspect->times) - sizeof(*suspect->times));
        suspect->times[0] = worker_now;
        suspect->size = 0;
    }
    /* Not the last, which may be the short end of a fragmented packet. */
    suspect->size = RTE_MAX(suspect->size, size);
}

void suspect_check_size(const struct rte_mbuf *packet, const struct headers *headers)
{
    uint32_t mtu = packet_link(packet)->mtu;

    /* A large segment proves nothing, since something on the way may have merged it. */
    if (!headers->tcp) {
        if (unlikely(packet->pkt_len > mtu))
            suspect_note(SUSPECT_LARGE_PACKET, packet, packet->pkt_len);
    } else if (headers->tcp->tcp_flags & RTE_TCP_SYN_FLAG) {
        uint32_t asked = tcp_mss(headers) + headers_basic_size(headers);

        if (asked > mtu)
            suspect_note(SUSPECT_LARGE_MSS, packet, asked);
    }
}

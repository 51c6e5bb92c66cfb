#include "capture/hints.h"

#include <rte_hash_crc.h>

#include "base/clock.h"
#include "packet/tcp_options.h"

_Thread_local struct hint hints[HINT_MAX];

void hint_note(enum hint_kind kind, const struct rte_mbuf *packet, uint32_t size)
{
    const struct link *link = packet_link(packet);
    /* Too-big is recorded for each destination, because a host learns a path MTU for each. */
    const union address ends[2] = {ip_source(packet_data(packet)),
                                   kind == HINT_TOO_BIG ? ip_destination(packet_data(packet)) : NO_ADDRESS};
    struct hint *hint = &hints[rte_hash_crc(ends, sizeof(ends), kind) % HINT_MAX];

    if (hint->kind != kind || !address_equal(hint->source, ends[0]) ||
        !address_equal(hint->destination, ends[1]) || strcmp(hint->link, link->name) != 0) {
        *hint = (struct hint){.source = ends[0], .destination = ends[1], .kind = kind};
        memcpy(hint->link, link->name, sizeof(hint->link));
    }
    if (hint->times[0] == 0 || worker_now - hint->times[0] >= milliseconds(MS_PER_S)) {
        memmove(hint->times + 1, hint->times, sizeof(hint->times) - sizeof(*hint->times));
        hint->times[0] = worker_now;
        hint->size = 0;
    }
    /* The largest size is kept, because the latest may be the short last fragment of a packet. */
    hint->size = RTE_MAX(hint->size, size);
}

void hint_check_size(const struct rte_mbuf *packet, const struct headers *headers)
{
    uint32_t mtu = packet_link(packet)->mtu;

    /* A large TCP segment is no hint, because something on the way may have merged it. */
    if (!headers->tcp) {
        if (unlikely(packet->pkt_len > mtu))
            hint_note(HINT_LARGE_PACKET, packet, packet->pkt_len);
    } else if (headers->tcp->tcp_flags & RTE_TCP_SYN_FLAG) {
        uint32_t asked = tcp_mss(headers) + headers_basic_size(headers);

        if (asked > mtu)
            hint_note(HINT_LARGE_MSS, packet, asked);
    }
}

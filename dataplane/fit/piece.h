/* The pieces into which a packet is cut or fragmented. */
#pragma once

#include "capture/capture.h"
#include "ip/egress.h"

/*
 * An adapter gathers a datagram from two places at no cost. Ethernet ports would lose their single-buffer
 * send path, a connection could pin its wholes for seconds, and a tap reads plain packets.
 */
static inline bool piece_may_share(const struct rte_mbuf *whole, const struct egress *egress)
{
    return egress->queue && !egress->queue->is_connected && whole->nb_segs == 1 && capture_count == 0;
}

/* A copy of `header`, then `size` bytes from `offset` in `whole`, which stays with the caller. NULL: no
 * buffer. */
static inline struct rte_mbuf *piece_create(struct rte_mbuf *whole, const void *header, uint32_t header_size,
                                            uint32_t offset, uint32_t size, const struct egress *egress)
{
    struct rte_mbuf *piece = packet_create(whole->port);

    if (piece && packet_append(piece, header, header_size)) {
        if (piece_may_share(whole, egress)) {
            packet_append_slice(piece, whole, offset, size);
            return piece;
        }
        if (packet_append_from(piece, whole, offset, size))
            return piece;
    }
    rte_pktmbuf_free(piece);
    return NULL;
}

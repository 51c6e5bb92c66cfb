/*
 * Makes the pieces into which a packet is cut or fragmented. A piece refers to the original's payload where
 * that is safe, and copies it otherwise.
 */
#pragma once

#include "capture/capture.h"
#include "ip/egress.h"

/*
 * Only UD sends share the payload, because an adapter gathers from two buffers at no cost. An Ethernet port
 * would lose its single-buffer send path, a connection could keep the originals in use for seconds, and a
 * capture cannot read slices.
 */
static inline bool piece_may_share(const struct rte_mbuf *whole, const struct egress *egress)
{
    return egress->queue && !egress->queue->is_connected && whole->nb_segs == 1 && capture_count == 0;
}

/*
 * Returns a copy of `header` followed by `size` bytes from `offset` in `whole`, or NULL if no buffer is free.
 * `whole` stays with the caller.
 */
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

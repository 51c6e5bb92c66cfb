/*
 * Frames whose sender has left work to its NIC: a checksum to finish, or a large TCP or UDP packet to
 * segment. On a hypervisor they reach us without having passed any NIC, so we do that work, and the rest of
 * the dataplane sees what a cable would have carried. This works on plain bytes.
 */
#pragma once

#include <linux/virtio_net.h>

#include "packet/headers.h"

/* Positions count from the start of the frame. */
struct unfinished {
    const uint8_t *frame;
    uint32_t size;
    uint32_t header_size; /* of what every piece repeats; the whole frame if it is not to be segmented */
    uint32_t step;        /* the payload of a piece, or 0 likewise */
    uint32_t done;        /* how much of the payload has been taken */
    uint32_t transport, checksum; /* where the sum begins and where it goes; 0 if it is finished */
    uint32_t ip, inner_ip;        /* the same, unless there is a tunnel */
    uint32_t tunnel;              /* what follows the outer IP header */
    uint8_t protocol, tunnel_protocol;
    bool is_classic_ecn;
};

/* `note` is Linux's account of the work. Returns false if that does not match the frame. */
bool unfinished_parse(struct unfinished *whole, const struct virtio_net_hdr *vnet_header, uint8_t *frame,
                      uint32_t size);

static inline uint32_t unfinished_next_size(const struct unfinished *whole)
{
    return RTE_MIN(whole->header_size + whole->step, whole->size - whole->done);
}

/* Writes the next finished frame, which has unfinished_next_size() bytes. Returns whether it was the last. */
bool unfinished_take(struct unfinished *whole, uint8_t *piece);

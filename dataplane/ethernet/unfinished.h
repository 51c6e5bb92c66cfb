/*
 * Finishes frames whose sender left work to its NIC: a checksum to fill in, or a large TCP or UDP packet to
 * segment. Under a hypervisor such frames arrive without having passed any NIC. This module does the NIC's
 * work, so that the rest of the dataplane sees what a cable would have carried. It works on plain bytes, not
 * on mbufs.
 */
#pragma once

#include <linux/virtio_net.h>

#include "packet/headers.h"

/* All offsets count from the start of the frame. */
struct unfinished {
    const uint8_t *frame;
    uint32_t size;
    /* Every piece repeats this many bytes. If the frame is not to be segmented, that is all of it. */
    uint32_t header_size;
    uint32_t step; /* Each piece has this much payload. It is 0 if there is no segmenting. */
    uint32_t done; /* This much of the payload has been taken. */
    /* The sum starts at `transport` and is stored at `checksum`. Both are 0 if the checksum is finished. */
    uint32_t transport, checksum;
    uint32_t ip, inner_ip; /* These differ only in a tunnel. */
    uint32_t tunnel;       /* The outer IP header ends here. */
    uint8_t protocol, tunnel_protocol;
    bool is_classic_ecn;
};

/* In `vnet_header`, Linux says what is left to do. Returns false if that does not match the frame. */
bool unfinished_parse(struct unfinished *whole, const struct virtio_net_hdr *vnet_header, uint8_t *frame,
                      uint32_t size);

static inline uint32_t unfinished_next_size(const struct unfinished *whole)
{
    return RTE_MIN(whole->header_size + whole->step, whole->size - whole->done);
}

/* Writes the next finished frame, which has unfinished_next_size() bytes. Returns whether it was the last. */
bool unfinished_take(struct unfinished *whole, uint8_t *piece);

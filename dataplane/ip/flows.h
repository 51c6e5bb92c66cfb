/*
 * The TCP connections under `mss: translate`, with what each end really asked for; the worker's.
 * The host is the end on Ethernet, the peer the end on InfiniBand.
 */
#pragma once

#include "base/headers.h"
#include "base/index.h"

/* A frame in a port's backlog to which the flow's next segment may be appended. */
struct open_segment {
    struct rte_mbuf *frame;
    const struct ethernet_port *port;
    uint64_t flush_count; /* the port's, when the frame was queued; once that moves on, the frame is gone */
    uint32_t payload_sum;
    bool is_verified; /* and only then is `payload_sum` known */
};

struct flow {
    struct index_entry key; /* both addresses mixed, and both ports */
    union address peer;
    const struct vrf *vrf;
    uint16_t host_mss, peer_mss; /* 0 until that end's SYN has passed */
    bool host_finished, peer_finished;
    uint64_t expires_at; /* 0 in an unused entry */
    struct open_segment open;
};

enum flow_direction { TO_PEER, FROM_PEER };

extern _Thread_local unsigned flow_count;

int flows_init(void);

struct flow *flow_find(const struct vrf *vrf, const struct headers *headers, enum flow_direction direction);
/* NULL when the table is full: a live flow is never pushed out, since its host relies on our cutting. */
struct flow *flow_add(const struct vrf *vrf, const struct headers *headers, enum flow_direction direction);
void flow_remove(struct flow *flow);

/* Keeps the flow alive, for less long while it opens or once it closes. */
void flow_note_segment(struct flow *flow, const struct headers *headers, enum flow_direction direction);

/* Looks through a part of the table. */
void flows_expire_some(void);

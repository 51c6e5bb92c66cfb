/* An InfiniBand link's UD queue pair (RFC 4391). */
#pragma once

#include <sys/queue.h>

#include "ipoib/send_queue.h"

/* What the link has learnt from the subnet manager. */
struct fabric {
    union address gid, broadcast;
    uint32_t qkey;
    uint16_t pkey_index;
    uint16_t mtu;
    bool offers_connected;
};

struct datagram_port {
    struct send_queue sends;
    struct fabric fabric;
    struct ibv_cq *completions;
    uint8_t port;
    bool is_ready; /* the queue pair is in RTS */

    /* Receives complete in the order they were posted. */
    uint32_t receives_posted, receives_completed;
    struct rte_mbuf *receives[DATAGRAM_RECEIVES];
    struct rte_mbuf *send_slots[DATAGRAM_SENDS];

    STAILQ_HEAD(, retired_path) retired_paths; /* the main thread's */
};

/* The main thread's, while the worker leaves the port alone. */
struct datagram_port *datagram_create(struct adapter *adapter, struct link *link, uint8_t port);
void datagram_destroy(struct datagram_port *port);
int datagram_start(struct datagram_port *port, const struct fabric *fabric);
/* To RESET, which keeps the QPN. Frees the receives; the worker must abandon the sends. */
void datagram_stop(struct datagram_port *port);

/* Safe beside the worker. */
int datagram_change_qkey(struct datagram_port *port, uint32_t qkey);
struct ibv_ah *datagram_create_path(struct datagram_port *port, const struct path *path);

/* A handle must outlive its sends: it is destroyed once those before `mark` have completed. */
void datagram_retire_path(struct datagram_port *port, struct ibv_ah *path, uint32_t mark);
void datagram_destroy_retired_paths(struct datagram_port *port, uint32_t completed);

static inline struct link_address datagram_address(const struct datagram_port *port)
{
    return link_address_make(port->fabric.offers_connected ? OFFERS_CONNECTED : 0, port->sends.qp->qp_num,
                             port->fabric.gid);
}

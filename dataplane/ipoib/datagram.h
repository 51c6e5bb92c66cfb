/* An InfiniBand link's UD queue pairs (RFC 4391): one for each worker to send on. Peers know only the
 * poller's. */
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

struct __rte_cache_aligned datagram_sends {
    struct send_queue queue;
    struct rte_mbuf *slots[DATAGRAM_SENDS];
};

struct datagram_port {
    struct fabric fabric;
    struct adapter *adapter;
    struct send_queue *receiver; /* the poller's */
    struct ibv_cq *completions;
    uint8_t port;
    STAILQ_HEAD(, retired_path) retired_paths; /* the main thread's, like the note */
    char saved_state[SAVED_STATE_MAX + 1];

    /* The poller's. Receives complete in the order they were posted. */
    alignas(RTE_CACHE_LINE_SIZE) uint32_t receives_posted;
    uint32_t receives_completed;
    struct rte_mbuf *receives[DATAGRAM_RECEIVES];
    /* A list for posting, of which only the addresses change. */
    struct ibv_recv_wr requests[BURST_MAX];
    struct ibv_sge buffers[BURST_MAX];

    struct datagram_sends sends[]; /* by worker */
};

static inline struct send_queue *datagram_own_sends(struct datagram_port *port)
{
    return &port->sends[this_worker].queue;
}

/* How far each worker's sends have got. */
struct datagram_progress {
    uint32_t staged[WORKER_MAX], completed[WORKER_MAX];
};

/* While the workers stand still. */
struct datagram_progress datagram_progress(const struct datagram_port *port);

/* That of any of the queue pairs. */
enum ibv_wc_status datagram_failure(const struct datagram_port *port);

/* The main thread's, while the workers leave the port alone. */
struct datagram_port *datagram_create(struct adapter *adapter, struct link *link, uint8_t port);
void datagram_destroy(struct datagram_port *port);
int datagram_start(struct datagram_port *port, const struct fabric *fabric);
/* To RESET, which keeps the QPN. Frees the receives; each worker must abandon its sends. */
void datagram_stop(struct datagram_port *port);

/* Safe beside the workers. */
int datagram_change_qkey(struct datagram_port *port, uint32_t qkey);
struct ibv_ah *datagram_create_path(struct datagram_port *port, const struct path *path);

/* A handle must outlive its sends. Keeps this one, if any, and destroys those whose sends have all completed.
 */
void datagram_retire_path(struct datagram_port *port, struct ibv_ah *path,
                          const struct datagram_progress *progress);

static inline struct link_address datagram_address(const struct datagram_port *port)
{
    return link_address_make(port->fabric.offers_connected ? OFFERS_CONNECTED : 0, port->receiver->qp->qp_num,
                             port->fabric.gid);
}

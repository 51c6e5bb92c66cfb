/*
 * The UD queue pairs of an InfiniBand link, for IPoIB's datagram mode (RFC 4391). Each worker sends on its
 * own. The link's address names the poller's, so that one receives nearly everything. The others receive too,
 * because Windows answers to the queue pair that a datagram came from.
 */
#pragma once

#include <sys/queue.h>

#include "ipoib/send_queue.h"

/* applianced learns these settings from the subnet manager. */
struct fabric {
    union address gid, broadcast;
    uint32_t qkey;
    uint16_t pkey_index;
    uint16_t mtu;
    bool offers_connected;
};

/* Receives complete in the order in which they were posted. */
struct __rte_cache_aligned datagram_receives {
    struct ibv_cq *completions;
    uint32_t size, posted, completed;
    uint32_t since_caught_up; /* This many packets have come since a poll last left none behind. */
    uint64_t shallow_until;
    struct rte_mbuf **ring;
    /* This list of work requests is built once. Only its addresses change for each post. */
    struct ibv_recv_wr requests[RECEIVE_BATCH];
    struct ibv_sge buffers[RECEIVE_BATCH];
};

/* Each worker has one queue pair on every link. */
struct __rte_cache_aligned datagram_pair {
    struct send_queue sends;
    struct rte_mbuf *send_slots[DATAGRAM_SENDS];
    struct datagram_receives receives;
};

struct datagram_port {
    struct fabric fabric;
    struct adapter *adapter;
    struct datagram_pair *advertised; /* This is the poller's queue pair. */
    uint8_t port;
    STAILQ_HEAD(, retired_path) retired_paths; /* Only the main thread uses this and `saved_state`. */
    char saved_state[SAVED_STATE_MAX + 1];
    struct datagram_pair pairs[]; /* There is one for each worker. */
};

static inline struct send_queue *datagram_own_sends(struct datagram_port *port)
{
    return &port->pairs[this_worker].sends;
}

static inline struct datagram_receives *datagram_own_receives(struct datagram_port *port)
{
    return &port->pairs[this_worker].receives;
}

/* Returns the QPN in the link's address. */
static inline uint32_t datagram_qpn(const struct datagram_port *port)
{
    return port->advertised->sends.qp->qp_num;
}

/* This is a snapshot of how many sends each worker has staged and completed. */
struct datagram_progress {
    uint32_t staged[WORKER_MAX], completed[WORKER_MAX];
};

/* Each worker calls this to fill in its own part. */
void datagram_note_progress(struct datagram_port *port, struct datagram_progress *progress);

/* Returns the status of the first queue pair that has failed, or IBV_WC_SUCCESS. */
enum ibv_wc_status datagram_failure(const struct datagram_port *port);

/* The main thread calls the next four, while no worker uses the port. */
struct datagram_port *datagram_create(struct adapter *adapter, struct link *link, uint8_t port,
                                      uint32_t receives);
void datagram_destroy(struct datagram_port *port);
int datagram_start(struct datagram_port *port, const struct fabric *fabric);
/*
 * Resets the queue pairs, which keeps their QPNs, and frees the receive buffers. Each worker must then call
 * send_queue_abandon().
 */
void datagram_stop(struct datagram_port *port);

/* These two are safe while the workers run. */
int datagram_change_qkey(struct datagram_port *port, uint32_t qkey);
struct ibv_ah *datagram_create_path(struct datagram_port *port, const struct path *path);

/*
 * An address handle must outlive the sends that use it. This queues `path`, unless it is NULL, and destroys
 * the queued handles whose sends have all completed.
 */
void datagram_retire_path(struct datagram_port *port, struct ibv_ah *path,
                          const struct datagram_progress *progress);

static inline struct link_address datagram_address(const struct datagram_port *port)
{
    return link_address_make(port->fabric.offers_connected ? OFFERS_CONNECTED : 0, datagram_qpn(port),
                             port->fabric.gid);
}

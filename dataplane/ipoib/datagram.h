/*
 * The UD queue pairs of an InfiniBand link, for IPoIB's datagram mode (RFC 4391). Each worker has its own on
 * each of the link's ports. All of them receive, because hosts are told different ones, and because Windows
 * answers to the queue pair that a datagram came from.
 */
#pragma once

#include <sys/queue.h>

#include "ipoib/rings.h"
#include "ipoib/send_queue.h"

/* This is what the ports of a link have in common. applianced learns the settings from the subnet manager. */
struct fabric {
    _Atomic(struct datagram_port *) ports[PORT_MAX]; /* applianced chooses each port's slot. */
    union address broadcast;                         /* This changes only while the link is down. */
    _Atomic uint32_t qkey;
    _Atomic uint16_t mtu;
    atomic_bool offers_connected;
    _Atomic unsigned offered_peers; /* This counts the peers that have `is_offered_connected`. */
    atomic_bool has_several_ports;  /* This stays set when ports are removed again. */
    char saved_state[SAVED_STATE_MAX + 1];
};

/* Returns whether the link's hosts may have been told different link addresses. */
static inline bool link_is_spread(const struct link *link)
{
    return link->kind == LINK_INFINIBAND &&
           (worker_count > 1 || link->fabric->has_several_ports || link->fabric->offered_peers > 0);
}

#define PORT_FOREACH(port, link) \
    for (unsigned slot_ = 0; slot_ < PORT_MAX; slot_++) \
        for (struct datagram_port * (port) = (link)->fabric->ports[slot_]; (port); (port) = NULL)

#define ALL_PORTS_FOREACH(port) \
    LINK_FOREACH (link_) \
        if (link_->kind == LINK_INFINIBAND) \
            PORT_FOREACH (port, link_)

/* Each worker has one queue pair on every port of every link. */
struct __rte_cache_aligned datagram_pair {
    struct send_queue sends;
    struct rte_mbuf *send_slots[DATAGRAM_SENDS];
};

struct datagram_port {
    struct link *link;
    struct adapter *adapter;
    struct datagram_rings *rings;
    /* This queue pair receives the groups, and broadcasts name it. */
    struct datagram_pair *advertised;
    uint8_t slot, number; /* The first is its place in the link, and the second its number on the adapter. */
    worker_set seated;
    atomic_bool up;
    union address gid; /* This and the P_Key's index change only while the port is down. */
    uint16_t pkey_index;
    uint32_t qkey;
    STAILQ_HEAD(, retired_path) retired_paths; /* Only the main thread uses this and `saved_state`. */
    char saved_state[SAVED_STATE_MAX + 1];
    struct datagram_pair pairs[]; /* There is one for each worker. */
};

static inline struct send_queue *datagram_own_sends(struct datagram_port *port)
{
    return &port->pairs[this_worker].sends;
}

static inline struct datagram_ring *datagram_own_ring(const struct datagram_port *port)
{
    return &port->rings->of[this_worker];
}

static inline bool datagram_shares_rings(const struct datagram_port *port)
{
    return !port->rings->of[0].owner;
}

/* Returns whether the worker may receive from the ring. */
static inline bool ring_is_open(const struct datagram_ring *ring)
{
    return !ring->owner || ring->owner->up;
}

static inline bool datagram_has_room(struct datagram_port *port)
{
    return port->up && send_queue_has_room(datagram_own_sends(port));
}

static inline uint32_t datagram_qpn(const struct datagram_port *port, unsigned worker)
{
    return port->pairs[worker].sends.key.scope;
}

static inline unsigned datagram_advertised_worker(const struct datagram_port *port)
{
    return port->advertised - port->pairs;
}

/* This is a snapshot of how many sends each worker has staged and completed. */
struct datagram_progress {
    uint32_t staged[WORKER_MAX], completed[WORKER_MAX];
};

/* Each worker calls this to fill in its own part. */
void datagram_note_progress(struct datagram_port *port, struct datagram_progress *progress);

/* Returns the status of the first queue pair that has failed, or IBV_WC_SUCCESS. */
enum ibv_wc_status datagram_failure(const struct datagram_port *port);

/* The workers in `seated` get rings of `receives` slots, and the others smaller ones. */
struct datagram_options {
    uint8_t slot, number;
    worker_set seated;
    uint32_t receives;
    bool shares_rings;
    struct datagram_rings *rings; /* If this is set, the port shares these instead of making any. */
};

/* The main thread calls the next four, while no worker uses the port. */
struct datagram_port *datagram_create(struct adapter *adapter, struct link *link,
                                      const struct datagram_options *options);
void datagram_destroy(struct datagram_port *port);
int datagram_start(struct datagram_port *port, uint32_t qkey);
/*
 * Resets the queue pairs, which keeps their QPNs, and frees the buffers of rings that are not shared. Each
 * worker must then call send_queue_abandon().
 */
void datagram_stop(struct datagram_port *port);

/*
 * Ends all receiving, with the queue pairs in the error state. A reset discards their completions, and so
 * would lose buffers of a shared ring. So call this first, and then have the workers drain those rings.
 */
void datagram_halt(struct datagram_port *port);

/* These two are safe while the workers run. */
int datagram_change_qkey(struct datagram_port *port, uint32_t qkey);
struct ibv_ah *datagram_create_path(struct datagram_port *port, const struct path *path);

/*
 * An address handle must outlive the sends that use it. This queues `path`, unless it is NULL, and destroys
 * the queued handles whose sends have all completed.
 */
void datagram_retire_path(struct datagram_port *port, struct ibv_ah *path,
                          const struct datagram_progress *progress);

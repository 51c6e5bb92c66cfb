/*
 * Opens and closes InfiniBand adapters, on the main thread, and makes each worker's queues on them. The links
 * on all of an adapter's ports share it.
 */
#pragma once

#include <infiniband/verbs.h>
#include <rte_epoll.h>

#include "base/index.h"
#include "base/workers.h"
#include "packet/packet.h"

enum {
    /* Each ring allows DATAGRAM_SENDS more in flight. Any more rings would double the size of the send CQ. */
    RINGS_PER_ADAPTER = 56,
    DATAGRAM_SENDS = 1024,
    CONNECTION_SENDS = 256,
    /*
     * This limits the sends in flight on all of a worker's connections together. Once half are in use, only
     * connections with nothing in flight may send.
     */
    ALL_CONNECTION_SENDS = 4096,
    CONNECTION_RECEIVES = 256,
    STAGED_SENDS = 1024,
    BACKLOG_SENDS = 128,
};

struct connection_receive {
    struct rte_mbuf *head, *tail;
};

/* Each worker has one of these on every adapter. A connection stays with the same one for life. */
struct __rte_cache_aligned adapter_queues {
    uint32_t key; /* This memory key covers the buffers of the worker's node. */
    unsigned sends_in_flight, connection_sends_in_flight;
    struct ibv_comp_channel *channel;
    struct ibv_cq *send_completions, *connection_completions;
    struct ibv_srq *receive_queue;
    struct index send_queues; /* The key is the QPN. */
    /*
     * The worker's queue pairs are made in this. Where the adapter has thread domains, it is a parent domain
     * that gives them a doorbell of their own.
     */
    struct ibv_pd *domain;
    struct ibv_mr *const *regions; /* These are the adapter's. */
    struct ibv_td *thread_domain;  /* This is NULL if the adapter has none. */
    unsigned worker, ring_count;
    bool has_connections; /* The SRQ gets its buffers only once this is set. */
    struct rte_epoll_event wakeup;

    unsigned unposted_count, tail_count;
    uint16_t unposted[CONNECTION_RECEIVES];
    struct connection_receive receives[CONNECTION_RECEIVES];
    /* This list of work requests is built once. Only its slot numbers and addresses change for each post. */
    struct ibv_recv_wr requests[RECEIVE_BATCH];
    struct ibv_sge buffers[RECEIVE_BATCH][2];
};

/*
 * Returns whether a UD queue pair with so many sends in flight may have another. Each ring allows
 * DATAGRAM_SENDS. Queue pairs that share a ring can use those up together, and then only idle ones may send.
 */
static inline bool adapter_admits_datagram(const struct adapter_queues *queues, unsigned in_flight)
{
    return queues->sends_in_flight - queues->connection_sends_in_flight <
           (queues->ring_count + (in_flight == 0)) * DATAGRAM_SENDS;
}

struct adapter {
    char name[IBV_SYSFS_NAME_MAX];
    struct ibv_context *context;
    struct ibv_pd *domain;
    struct ibv_mr *regions[NODE_MAX];
    struct sd_event_source *async_events;
    uint32_t ring_max; /* This is the most slots that a receive ring can have. */
    /* A failed adapter never recovers. It is closed with its last port, and opened again for the next. */
    bool has_failed;
    struct adapter_queues queues[]; /* There is one for each worker. */
};

/* An address handle is made from these fields of a path record. */
struct path {
    uint16_t dlid;
    uint8_t sl, rate, path_bits;
    uint8_t traffic_class, hop_limit;
    uint32_t flow_label;
    union address dgid; /* If this is unset, packets carry no GRH. */
};

struct ibv_ah_attr path_attributes(const struct path *path, uint8_t port);

/* Returns NULL on failure. */
struct adapter *adapter_open(const char *name);
void adapter_close(struct adapter *adapter);

/* Makes a completion queue whose events wake that worker. On failure it sets errno and returns NULL. */
struct ibv_cq *adapter_create_cq(const struct adapter_queues *queues, int size);

/* Reads and acknowledges the completion events that woke the worker. */
void adapter_acknowledge_wakeups(struct adapter_queues *queues);

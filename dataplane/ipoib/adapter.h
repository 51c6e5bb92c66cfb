/* An InfiniBand adapter, shared by the links on its ports. Opening and closing are for the main thread. */
#pragma once

#include <infiniband/verbs.h>
#include <rte_epoll.h>

#include "base/index.h"
#include "base/workers.h"
#include "packet/packet.h"

enum {
    DATAGRAM_SENDS = 1024,
    DATAGRAM_RECEIVES = 1024,
    CONNECTION_SENDS = 256,
    /* Of all a worker's connections together. Past half of it, only those with nothing in flight may send. */
    ALL_CONNECTION_SENDS = 4096,
    CONNECTION_RECEIVES = 256,
    STAGED_SENDS = 256,
    BACKLOG_SENDS = 128,
};

struct connection_receive {
    struct rte_mbuf *head, *tail;
};

/* One worker's share of an adapter. A connection's completions come to one of these for all its life. */
struct __rte_cache_aligned adapter_queues {
    uint32_t key; /* of all our buffers */
    unsigned sends_in_flight, connection_sends_in_flight;
    struct ibv_comp_channel *channel;
    struct ibv_cq *send_completions, *connection_completions;
    struct ibv_srq *receive_queue;
    struct index send_queues; /* by QPN */
    struct ibv_pd *domain;
    unsigned worker, link_count;
    struct rte_epoll_event wakeup;

    unsigned unposted_count, tail_count;
    uint16_t unposted[CONNECTION_RECEIVES];
    struct connection_receive receives[CONNECTION_RECEIVES];
    /* A list for posting, of which only the slots and addresses change. */
    struct ibv_recv_wr requests[BURST_MAX];
    struct ibv_sge buffers[BURST_MAX][2];
};

struct adapter {
    struct ibv_context *context;
    struct ibv_pd *domain;
    struct ibv_mr *region;
    struct sd_event_source *async_events;
    bool has_failed; /* for good: it is closed with its last link, and opened anew for the next */
    struct adapter_queues queues[]; /* by worker */
};

/* What an address handle is made from. */
struct path {
    uint16_t dlid;
    uint8_t sl, rate, path_bits;
    uint8_t traffic_class, hop_limit;
    uint32_t flow_label;
    union address dgid; /* unset: no GRH */
};

struct ibv_ah_attr path_attributes(const struct path *path, uint8_t port);

/* NULL on failure. */
struct adapter *adapter_open(const char *name);
void adapter_close(struct adapter *adapter);

/* Reads what woke the worker. */
void adapter_acknowledge_wakeups(struct adapter_queues *queues);

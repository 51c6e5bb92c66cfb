/* An InfiniBand adapter, shared by the links on its ports. Opening and closing are for the main thread. */
#pragma once

#include <infiniband/verbs.h>
#include <rte_epoll.h>

#include "base/index.h"
#include "base/packet.h"

enum {
    DATAGRAM_SENDS = 1024,
    DATAGRAM_RECEIVES = 1024,
    CONNECTION_SENDS = 256,
    /* Of all connections together. Past half of it, only those with nothing in flight may send. */
    ALL_CONNECTION_SENDS = 4096,
    CONNECTION_RECEIVES = 256,
    STAGED_SENDS = 256,
};

struct connection_receive {
    struct rte_mbuf *head, *tail;
    uint64_t tail_address; /* spares the worker a look at a tail that is rarely used */
};

struct adapter {
    struct ibv_context *context;
    struct ibv_pd *domain;
    struct ibv_mr *region;
    struct ibv_comp_channel *channel;
    struct ibv_cq *send_completions, *connection_completions;
    struct ibv_srq *receive_queue;
    unsigned link_count;
    struct sd_event_source *async_events;

    /* The worker's. */
    uint32_t key;
    struct rte_epoll_event wakeup;
    unsigned sends_in_flight, connection_sends_in_flight;
    struct index send_queues; /* by QPN */
    struct connection_receive receives[CONNECTION_RECEIVES];
    uint16_t unposted[CONNECTION_RECEIVES];
    unsigned unposted_count;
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
void adapter_acknowledge_wakeups(struct adapter *adapter);

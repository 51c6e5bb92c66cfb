/*
 * The sending half of a queue pair, UD or RC; the worker's. Sends are staged during a round and then
 * posted as one list per queue. The last of each list is signalled, so a quiet queue pins no buffers.
 */
#pragma once

#include "base/clock.h"
#include "base/counters.h"
#include "ipoib/adapter.h"
#include "ipoib/wire.h"
#include "tables/links.h"

struct send_queue {
    struct index_entry key; /* the scope is the QPN */
    /* Sends are numbered. Those from `completed` up to `staged` hold a buffer in `packets`. */
    uint32_t staged, posted, completed;
    uint32_t size;
    struct rte_mbuf **packets;
    struct ibv_send_wr *first, *last; /* staged in this round */
    struct adapter *adapter;
    struct link *link;
    struct ibv_qp *qp;
    /* The main thread reads these two as well. */
    _Atomic uint64_t last_used;
    _Atomic(enum ibv_wc_status) failure; /* of the first work request that failed, send or receive */
    bool is_connected;
};

struct datagram_target {
    struct ibv_ah *path;
    uint32_t qpn, qkey;
};

struct staging {
    unsigned count, queue_count;
    struct send_queue *queues[STAGED_SENDS];
    struct ibv_send_wr requests[STAGED_SENDS];
    struct ibv_sge buffers[STAGED_SENDS][2];
};

extern _Thread_local struct staging staging;

void send_queue_register(struct send_queue *queue);
void send_queue_unregister(struct send_queue *queue);

static inline struct send_queue *send_queue_find(const struct adapter *adapter, uint32_t qpn)
{
    return (struct send_queue *)index_find(&adapter->send_queues, qpn, NO_ADDRESS);
}

/* Posts all that is staged. */
void send_queues_flush(void);

/* Frees the buffers of completed sends. Returns the number of completions. */
unsigned send_queues_reap(struct adapter *adapter);

/* Marks the queue as failed, and has the main thread deal with it. */
void send_queue_fail(struct send_queue *queue, enum ibv_wc_status status);

/* Drops the unfinished sends of a queue pair that has been reset or destroyed. */
void send_queue_abandon(struct send_queue *queue);

static inline void send_queue_note_use(struct send_queue *queue)
{
    atomic_store_explicit(&queue->last_used, worker_now, memory_order_relaxed);
}

static inline uint32_t send_queue_in_flight(const struct send_queue *queue)
{
    return queue->staged - queue->completed;
}

static inline bool send_queue_has_completed(const struct send_queue *queue, uint32_t mark)
{
    return (int32_t)(queue->completed - mark) >= 0;
}

/* Whether one more packet may be sent, into however many pieces it is cut. */
static inline bool send_queue_has_room(const struct send_queue *queue)
{
    uint32_t in_flight = send_queue_in_flight(queue);
    unsigned shared = queue->adapter->connection_sends_in_flight;

    if (in_flight + PIECES_MAX > queue->size)
        return false;
    return !queue->is_connected || shared < (in_flight ? ALL_CONNECTION_SENDS / 2 : ALL_CONNECTION_SENDS);
}

/* The caller has seen that the queue has room. `target` is ignored on a connection. */
static inline void send_queue_add(struct send_queue *queue, struct rte_mbuf *packet, rte_be16_t type,
                                  struct datagram_target target)
{
    if (unlikely(staging.count == STAGED_SENDS))
        send_queues_flush();

    struct ibv_send_wr *request = &staging.requests[staging.count];
    struct ibv_sge *buffers = staging.buffers[staging.count++];
    uint8_t *header = (uint8_t *)packet_data(packet) - IPOIB_HEADER;
    uint32_t key = queue->adapter->key;

    memcpy(header, &(uint32_t){type}, IPOIB_HEADER);
    buffers[0] = (struct ibv_sge){(uintptr_t)header, packet->data_len + IPOIB_HEADER, key};
    if (unlikely(packet->nb_segs > 1))
        buffers[1] = (struct ibv_sge){(uintptr_t)packet_data(packet->next), packet->next->data_len, key};
    request->wr_id = queue->staged;
    request->sg_list = buffers;
    request->num_sge = packet->nb_segs;
    request->opcode = IBV_WR_SEND;
    request->send_flags = 0;
    request->wr.ud.ah = target.path;
    request->wr.ud.remote_qpn = target.qpn;
    request->wr.ud.remote_qkey = target.qkey;

    if (queue->first) {
        queue->last->next = request;
    } else {
        queue->first = request;
        staging.queues[staging.queue_count++] = queue;
    }
    queue->last = request;
    queue->packets[queue->staged++ & (queue->size - 1)] = packet;
    counters.links[queue->link->number].tx_bytes += packet->pkt_len;
}

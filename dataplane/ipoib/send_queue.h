/*
 * The sending half of a queue pair, UD or RC; one worker's. Sends are staged during a round and then
 * posted as one list per queue. The last of each list is signalled, so a quiet queue pins no buffers.
 */
#pragma once

#include "base/clock.h"
#include "base/counters.h"
#include "ipoib/adapter.h"
#include "ipoib/wire.h"
#include "packet/burst.h"
#include "tables/links.h"

/* A bare acknowledgement of either family, an ARP packet or a default ping. More would lengthen every slot.
 */
enum { INLINE_MAX = 88 };

struct send_queue {
    struct index_entry key; /* the scope is the QPN */
    /* Sends are numbered. Those from `completed` up to `staged` hold a buffer in `packets`. */
    uint32_t staged, posted, completed;
    uint32_t size;
    uint32_t tail_count; /* of the packets in flight */
    struct rte_mbuf **packets;
    struct ibv_send_wr *first, *last; /* staged in this round */
    struct adapter_queues *adapter;
    struct link *link;
    struct ibv_qp *qp;
    /* The main thread reads these two as well. */
    _Atomic uint64_t last_used;
    _Atomic(enum ibv_wc_status) failure; /* of the first work request that failed, send or receive */
    bool is_connected;
    uint8_t inline_max; /* INLINE_MAX, or 0 if the adapter refused that */
};

struct datagram_target {
    struct ibv_ah *path;
    uint32_t qpn, qkey;
};

/* Between rounds each request is an unsignalled send of one buffer, linked to the next. */
struct staging {
    unsigned count, queue_count, altered_count;
    struct ibv_send_wr *altered[2 * STAGED_SENDS]; /* those that are not, just now */
    struct send_queue *queues[STAGED_SENDS];
    struct ibv_send_wr requests[STAGED_SENDS];
    struct ibv_sge buffers[STAGED_SENDS][2];
};

extern _Thread_local struct staging staging;

/* Writes what all requests have in common, once. */
void staging_init(void);

/* Makes the queue pair, whose sending half need not be described. Returns false, with errno set, if it
 * cannot. */
bool send_queue_create_qp(struct send_queue *queue, struct ibv_qp_init_attr wanted);

void send_queue_register(struct send_queue *queue);
void send_queue_unregister(struct send_queue *queue);

static inline struct send_queue *send_queue_find(const struct adapter_queues *adapter, uint32_t qpn)
{
    return (struct send_queue *)index_find(&adapter->send_queues, qpn, NO_ADDRESS);
}

/* Posts all that is staged. */
void send_queues_flush(void);

/* Frees the buffers of completed sends. Returns the number of completions. */
unsigned send_queues_reap(struct adapter_queues *adapter);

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
    /* Judged by what is in flight, since the numbers may have wrapped since the mark was taken. */
    return send_queue_in_flight(queue) <= queue->staged - mark;
}

/* Whether one more packet may be sent, into however many pieces it is cut. */
static inline bool send_queue_has_room(const struct send_queue *queue)
{
    uint32_t in_flight = send_queue_in_flight(queue);
    unsigned shared = queue->adapter->connection_sends_in_flight;

    /* A datagram's tail is a slice. Two of them may pin one more buffer, and the pool has only `size` for us.
     */
    if (!queue->is_connected)
        return in_flight + queue->tail_count / 2 + PIECES_MAX <= queue->size;
    return in_flight + PIECES_MAX <= queue->size &&
           shared < (in_flight ? ALL_CONNECTION_SENDS / 2 : ALL_CONNECTION_SENDS);
}

/*
 * The same for a packet that has waited already. The peers that overload a UD queue get only its first part,
 * so it stays short, and has room for everyone else.
 */
static inline bool send_queue_admits_backlog(const struct send_queue *queue)
{
    return send_queue_in_flight(queue) < BACKLOG_SENDS;
}

/* Returns the first of `count` new requests, which are linked to the queue's list but otherwise blank. */
static inline unsigned send_queue_stage(struct send_queue *queue, unsigned count)
{
    if (unlikely(staging.count + count > STAGED_SENDS))
        send_queues_flush();

    unsigned first = staging.count;
    if (queue->first && queue->last + 1 != &staging.requests[first]) {
        staging.altered[staging.altered_count++] = queue->last;
        queue->last->next = &staging.requests[first];
    } else if (!queue->first) {
        queue->first = &staging.requests[first];
        staging.queues[staging.queue_count++] = queue;
    }
    queue->last = &staging.requests[first + count - 1];
    queue->staged += count;
    staging.count += count;
    return first;
}

/* The ibv_sge (address, length, key) and the UD target (handle, QPN, Q_Key) are one store each. */
static inline void write_request(unsigned place, uint32_t number, uint8_t *ip, uint32_t length, uint32_t key,
                                 rte_be16_t type, struct datagram_target target)
{
    struct ibv_send_wr *request = &staging.requests[place];

    memcpy(ip - IPOIB_HEADER, &(uint32_t){type}, IPOIB_HEADER);
    *(__m128i_u *)staging.buffers[place] =
        (__m128i)(__v2du){(uintptr_t)ip - IPOIB_HEADER, (uint64_t)key << 32 | (length + IPOIB_HEADER)};
    request->wr_id = number;

    *(__m128i_u *)&request->wr.ud =
        (__m128i)(__v2du){(uintptr_t)target.path, (uint64_t)target.qkey << 32 | target.qpn};
}

/* The caller of these two has seen that the queue has room. `target` is ignored on a connection. */
void send_queue_add(struct send_queue *queue, struct rte_mbuf *packet, rte_be16_t type,
                    struct datagram_target target);

static inline void send_queue_add_span(struct send_queue *queue, struct span span, rte_be16_t type,
                                       struct datagram_target target)
{
    const unsigned first = send_queue_stage(queue, span.count);
    const uint32_t number = queue->staged - span.count, mask = queue->size - 1, key = queue->adapter->key;
    struct rte_mbuf **slots = queue->packets;

    counters.links[queue->link->number].tx_bytes += span.bytes;
    for (unsigned i = 0; i < span.count; i++) {
        struct rte_mbuf *packet = span.packets[i];

        write_request(first + i, number + i, head_ip_header(packet) + span.l3_offset, span.metadata[i].length,
                      key, type, target);
        slots[(number + i) & mask] = packet;
    }
}

/*
 * The sending half of a UD or RC queue pair, which belongs to one worker. The worker stages sends during a
 * round, and then posts them as one list per queue. The last send of each list asks for a completion, so that
 * an idle queue keeps no buffers.
 */
#pragma once

#include "base/clock.h"
#include "base/counters.h"
#include "ipoib/adapter.h"
#include "ipoib/wire.h"
#include "packet/burst.h"
#include "tables/links.h"

/*
 * This covers a bare TCP acknowledgement of either family, an ARP packet or a default ping. A larger value
 * would enlarge every slot of the adapter's send queue.
 */
enum { INLINE_MAX = 88 };

struct send_queue {
    struct index_entry key; /* The scope is the QPN. */
    /* Sends are numbered. Those from `completed` up to `staged` have a buffer in `packets`. */
    uint32_t staged, posted, completed;
    uint32_t size;
    uint32_t tail_count;      /* This many of the packets in flight have a tail. */
    uint32_t bytes_in_flight; /* This is an estimate, since only the last send of a list reports. */
    struct rte_mbuf **packets;
    struct ibv_send_wr *first, *last; /* These delimit the list that was staged in this round. */
    struct adapter_queues *adapter;
    struct link *link;
    struct ibv_qp *qp;
    /* The main thread also reads these two. */
    _Atomic uint64_t last_used;
    _Atomic(enum ibv_wc_status) failure; /* This is the status of the first send or receive that failed. */
    uint16_t tally;                      /* See tally_of(). */
    bool is_connected;
    bool is_lean;       /* The adapter knows that there will be only SENDs. */
    uint8_t inline_max; /* This is INLINE_MAX, or 0 if the adapter refused that. */
    /* These three belong to ipoib/turns.h. */
    bool was_refused;
    uint8_t contest;
    uint32_t refused_at;
};

struct datagram_target {
    struct ibv_ah *path;
    uint32_t qpn, qkey;
};

struct staged_send {
    struct ibv_send_wr request;
    struct ibv_sge buffers[2];
};

/*
 * A worker stages the sends of all its queues here. Between rounds, each request is an unsignalled send of
 * one buffer that is linked to the next, so staging has little to write.
 */
struct staging {
    unsigned count, queue_count, altered_count;
    struct ibv_send_wr *altered[2 * STAGED_SENDS]; /* These requests differ from that, and need a reset. */
    struct send_queue *queues[STAGED_SENDS];
    alignas(RTE_CACHE_LINE_SIZE) struct staged_send sends[STAGED_SENDS];
};

extern _Thread_local struct staging staging;

/* Each worker calls this once, to write the fields that all requests have in common. */
void staging_init(void);

/*
 * Makes the queue pair, and fills in the send side of `wanted` itself. On failure it sets errno and returns
 * false.
 */
bool send_queue_create_qp(struct send_queue *queue, struct ibv_qp_init_attr_ex wanted);

void send_queue_register(struct send_queue *queue);
void send_queue_unregister(struct send_queue *queue);

static inline struct send_queue *send_queue_find(const struct adapter_queues *adapter, uint32_t qpn)
{
    return (struct send_queue *)index_find(&adapter->send_queues, qpn, NO_ADDRESS);
}

/* Posts all sends that this worker has staged. */
void send_queues_flush(void);

/*
 * Returns whether the lists are long enough to be posted although more input is waiting. Each list costs a
 * doorbell and a completion, so sends to many queues are better gathered over several bursts.
 */
static inline bool staged_lists_are_long(void)
{
    return staging.count >= BURST_MAX / 4 * staging.queue_count;
}

/* Frees the buffers of completed sends, and returns the number of completions. */
unsigned send_queues_reap(struct adapter_queues *adapter);

/* Marks the queue as failed, and tells the main thread, which repairs or reports it. */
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
    /* This compares distances, because the numbers may have wrapped since the mark was taken. */
    return send_queue_in_flight(queue) <= queue->staged - mark;
}

/* Returns whether there is room for one more packet, even if that is cut into PIECES_MAX pieces. */
static inline bool send_queue_has_room(const struct send_queue *queue)
{
    uint32_t in_flight = send_queue_in_flight(queue);
    unsigned shared = queue->adapter->connection_sends_in_flight + staging.count;

    /*
     * A datagram's tail is a slice of another buffer. Every two slices may keep one more buffer in use, and
     * the pool allows only `size` buffers for this queue.
     */
    if (!queue->is_connected)
        return in_flight + queue->tail_count / 2 + PIECES_MAX <= queue->size &&
               adapter_admits_datagram(queue->adapter, in_flight);
    return in_flight + PIECES_MAX <= queue->size &&
           shared < (in_flight ? ALL_CONNECTION_SENDS / 2 : ALL_CONNECTION_SENDS);
}

/* Control traffic needs only one slot of a UD queue, and may have those that other packets must leave. */
static inline bool send_queue_has_slot(const struct send_queue *queue)
{
    return send_queue_in_flight(queue) + queue->tail_count / 2 < queue->size &&
           adapter_admits_datagram(queue->adapter, 0);
}

/*
 * Returns whether there is room for a packet that has been held. Peers that overload a UD queue may use only
 * BACKLOG_SENDS of its slots, so that it stays short and has room for everyone else.
 */
static inline bool send_queue_admits_backlog(const struct send_queue *queue)
{
    return send_queue_in_flight(queue) < BACKLOG_SENDS;
}

static inline struct ibv_send_wr *request_after(struct ibv_send_wr *request)
{
    return &((struct staged_send *)request)[1].request;
}

static inline void send_queue_prefetch(const struct send_queue *queue)
{
    rte_prefetch0(queue);
    rte_prefetch0((const char *)queue + RTE_CACHE_LINE_SIZE);
}

/* Adds `count` sends to the queue's list, and returns the first. The caller fills them. */
static inline struct staged_send *send_queue_stage(struct send_queue *queue, unsigned count)
{
    if (unlikely(staging.count + count > STAGED_SENDS))
        send_queues_flush();

    struct staged_send *first = &staging.sends[staging.count];
    if (queue->first && request_after(queue->last) != &first->request) {
        staging.altered[staging.altered_count++] = queue->last;
        queue->last->next = &first->request;
    } else if (!queue->first) {
        queue->first = &first->request;
        staging.queues[staging.queue_count++] = queue;
    }
    queue->last = &first[count - 1].request;
    queue->staged += count;
    staging.count += count;
    return first;
}

/* Writes the IPoIB header and the work request. The buffer's length and key take one store. */
static inline void write_request(struct staged_send *send, uint32_t number, uint8_t *ip, uint32_t length,
                                 uint32_t key, rte_be16_t type)
{
    memcpy(ip - IPOIB_HEADER, &(uint32_t){type}, IPOIB_HEADER);
    send->buffers[0].addr = (uintptr_t)ip - IPOIB_HEADER;
    *(any_uint64 *)&send->buffers[0].length = ((uint64_t)key << 32) + IPOIB_HEADER + length;
    send->request.wr_id = number;
}

/* A target is laid out as in the work request. */
static inline void write_target(struct staged_send *send, const struct datagram_target *target)
{
    memcpy(&send->request.wr.ud, target, sizeof(*target));
}

/* The caller must have checked that the queue has room. A connection ignores `target`. */
void send_queue_add(struct send_queue *queue, struct rte_mbuf *packet, rte_be16_t type,
                    struct datagram_target target);

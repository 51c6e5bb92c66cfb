/*
 * Shares a full InfiniBand port evenly among tenants. The adapter serves its queue pairs in turn, which is
 * even while each tenant has one. But a tenant with many connections would get a share for each.
 *
 * So while packets wait for room in a send queue, a worker counts the bytes that the port sends for each
 * tenant. One that is ahead of a waiting tenant may use only one connection at a time, and its hosts take
 * turns. It is never stopped altogether, because the other may be waiting for a slow host and not for the
 * port.
 */
#pragma once

#include "ipoib/send_queue.h"

/* So many of this worker's ports have a queue for which packets wait. */
extern _Thread_local unsigned contested_ports;

/* Call this when a packet has to wait for the queue. */
static inline void turns_note_refusal(struct send_queue *queue)
{
    queue->was_refused = true;
    queue->refused_at = queue->staged;
}

/* Call this before `completed` moves on, if the queue `was_refused` or any port is contested. */
void turns_note_completion(struct send_queue *queue, uint32_t bytes);
void turns_forget(struct send_queue *queue);

bool turns_take(struct send_queue *queue);

/* Returns whether a connection may send now. If so, it may have begun its turn. */
static inline bool connection_has_turn(struct send_queue *queue)
{
    return likely(contested_ports == 0) || turns_take(queue);
}

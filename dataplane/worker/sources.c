#include "worker/sources.h"

#include "ethernet/frames.h"
#include "worker/sleep.h"

_Thread_local struct sources sources;

/* Removes `item` from an array whose order does not matter. */
#define REMOVE_FROM(array, count, item) \
    for (unsigned i = 0; i < (count); i++) \
        if ((array)[i] == (item)) \
    (array)[i] = (array)[--(count)]

void sources_add_link(void *link)
{
    struct ethernet_queue *queue = ethernet_own_queue(link);

    if (queue->link_count++ == 0) {
        sources.ethernet[sources.ethernet_count++] = queue;
        sleep_watch_queue(queue);
    }
}

void sources_remove_link(void *link)
{
    struct ethernet_queue *queue = ethernet_own_queue(link);

    if (--queue->link_count == 0) {
        ethernet_drop_backlog(queue);
        REMOVE_FROM(sources.ethernet, sources.ethernet_count, queue);
        sleep_forget_queue(queue);
    }
}

void sources_add_port(void *port)
{
    struct send_queue *sends = datagram_own_sends(port);

    send_queue_register(sends);
    if (datagram_own_ring(port)->port_count++ > 0)
        return;
    sources.rings[sources.ring_count++] = datagram_own_ring(port);
    if (sends->adapter->ring_count++ == 0) {
        sources.adapters[sources.adapter_count++] = sends->adapter;
        sleep_watch_adapter(sends->adapter);
    }
}

void sources_remove_port(void *port)
{
    struct send_queue *sends = datagram_own_sends(port);

    send_queue_unregister(sends);
    *ring_receiver(datagram_own_ring(port), sends->key.scope) = (struct receiver){0};
    if (--datagram_own_ring(port)->port_count > 0)
        return;
    REMOVE_FROM(sources.rings, sources.ring_count, datagram_own_ring(port));
    if (--sends->adapter->ring_count == 0) {
        REMOVE_FROM(sources.adapters, sources.adapter_count, sends->adapter);
        sleep_forget_adapter(sends->adapter);
    }
}

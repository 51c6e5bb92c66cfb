#include "worker/sleep.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <rte_ethdev.h>

#include "base/clock.h"
#include "ethernet/frames.h"
#include "ethernet/packet_socket.h"
#include "ipoib/receive.h"
#include "packet/inbox.h"
#include "worker/sources.h"

enum { POLLED_PORT_SLEEP_MS = 1, RETRY_SLEEP_MAX_MS = 10 };
/*
 * A frame may arrive just as something else wakes the worker. After a long sleep that is rare, and several
 * times in a row it is no accident.
 */
enum { LONG_SLEEP_MS = 10, MISSED_WAKEUPS_MAX = 3 };

/* `queue` is the Ethernet queue whose frames the descriptor announces, or NULL. */
static void watch(int descriptor, struct rte_epoll_event *event, rte_intr_event_cb_t on_wake, void *argument,
                  struct ethernet_queue *queue)
{
    *event = (struct rte_epoll_event){
        .epdata = {.event = EPOLLIN, .data = queue, .cb_fun = on_wake, .cb_arg = argument}};
    rte_epoll_ctl(RTE_EPOLL_PER_THREAD, EPOLL_CTL_ADD, descriptor, event);
}

static void on_wakeup(int descriptor, void *unused)
{
    eventfd_t ignored;

    eventfd_read(descriptor, &ignored);
}

void sleep_init(void)
{
    static _Thread_local struct rte_epoll_event wakeup;

    watch(worker_wakeup_fd(this_worker), &wakeup, on_wakeup, NULL, NULL);
}

static int control_interrupt(struct ethernet_queue *queue, int operation)
{
    return rte_eth_dev_rx_intr_ctl_q(queue->port_id, queue->number, RTE_EPOLL_PER_THREAD, operation, queue);
}

static void poll_instead(struct ethernet_queue *queue, enum polling reason)
{
    queue->has_interrupts = false;
    queue->port->polling = reason;
}

void sleep_watch_queue(struct ethernet_queue *queue)
{
    if (queue->has_interrupts && queue->has_socket)
        watch(queue->port->socket.receiver, &queue->port->socket_wakeup, packet_socket_clear_errors,
              &queue->port->socket, queue);
    else if (queue->has_interrupts && control_interrupt(queue, RTE_INTR_EVENT_ADD) != 0)
        poll_instead(queue, POLLED_VECTORS);
}

void sleep_forget_queue(struct ethernet_queue *queue)
{
    if (queue->has_interrupts && queue->has_socket)
        rte_epoll_ctl(RTE_EPOLL_PER_THREAD, EPOLL_CTL_DEL, queue->port->socket.receiver,
                      &queue->port->socket_wakeup);
    else if (queue->has_interrupts)
        control_interrupt(queue, RTE_INTR_EVENT_DEL);
}

static void on_completion(int descriptor, void *queues)
{
    adapter_acknowledge_wakeups(queues);
}

void sleep_watch_adapter(struct adapter_queues *queues)
{
    watch(queues->channel->fd, &queues->wakeup, on_completion, queues, NULL);
}

void sleep_forget_adapter(struct adapter_queues *queues)
{
    rte_epoll_ctl(RTE_EPOLL_PER_THREAD, EPOLL_CTL_DEL, queues->channel->fd, &queues->wakeup);
}

void sleep_arm(void)
{
    worker_set_sleepy(true);
    for (unsigned i = 0; i < sources.ethernet_count; i++)
        if (sources.ethernet[i]->has_interrupts)
            rte_eth_dev_rx_intr_enable(sources.ethernet[i]->port_id, sources.ethernet[i]->number);
    for (unsigned i = 0; i < sources.ring_count; i++)
        if (ring_is_open(sources.rings[i]))
            ibv_req_notify_cq(sources.rings[i]->completions, 0);
    for (unsigned i = 0; i < sources.adapter_count; i++) {
        if (sources.adapters[i]->has_connections)
            ibv_req_notify_cq(sources.adapters[i]->connection_completions, 0);
        if (sources.adapters[i]->sends_in_flight > 0)
            ibv_req_notify_cq(sources.adapters[i]->send_completions, 0);
    }
}

static bool has_polled_port(void)
{
    for (unsigned i = 0; i < sources.ethernet_count; i++)
        if (sources.ethernet[i]->receives && !sources.ethernet[i]->has_interrupts)
            return true;
    return false;
}

/* Returns whether something waits for room or for buffers, which no interrupt would announce. */
static bool must_retry(void)
{
    bool must = inboxes_are_behind();

    for (unsigned i = 0; i < sources.ethernet_count; i++)
        must |= sources.ethernet[i]->backlog_count > 0;
    for (unsigned i = 0; i < sources.ring_count; i++)
        must |= ring_is_open(sources.rings[i]) && datagram_is_starved(sources.rings[i]);
    for (unsigned i = 0; i < sources.adapter_count; i++)
        must |= connections_are_starved(sources.adapters[i]);
    return must;
}

static void note_wakeups(const struct rte_epoll_event *events, int count, bool was_long)
{
    for (unsigned i = 0; i < sources.ethernet_count; i++) {
        struct ethernet_queue *queue = sources.ethernet[i];

        queue->wakeups.was_silent = was_long && queue->has_interrupts;
        queue->wakeups.frames_before_sleep = queue->frames_received;
    }
    for (int i = 0; i < count; i++) {
        struct ethernet_queue *queue = events[i].epdata.data;

        if (queue)
            queue->wakeups = (struct wakeups){.count = queue->wakeups.count + 1};
    }
}

void sleep_wait(unsigned sleeps, bool has_timers)
{
    struct rte_epoll_event events[2 * LINK_MAX + 1];
    int limit = has_timers ? TICK_MS : -1;

    if (has_polled_port())
        limit = POLLED_PORT_SLEEP_MS;
    else if (must_retry())
        limit = (int)RTE_MIN(1 + sleeps / 8, (unsigned)RETRY_SLEEP_MAX_MS);

    int count = rte_epoll_wait(RTE_EPOLL_PER_THREAD, events, RTE_DIM(events), limit);
    note_wakeups(events, count, rte_rdtsc() - worker_now >= milliseconds(LONG_SLEEP_MS));
}

/* Completion queues need nothing here, because each disarms itself when it fires. */
void sleep_disarm(void)
{
    worker_set_sleepy(false);
    for (unsigned i = 0; i < sources.ethernet_count; i++)
        if (sources.ethernet[i]->has_interrupts)
            rte_eth_dev_rx_intr_disable(sources.ethernet[i]->port_id, sources.ethernet[i]->number);
}

/* The main thread wakes every worker each second, so this comes to pass even if no interrupt ever does. */
void sleep_review(void)
{
    for (unsigned i = 0; i < sources.ethernet_count; i++) {
        struct ethernet_queue *queue = sources.ethernet[i];
        struct wakeups *wakeups = &queue->wakeups;

        if (wakeups->was_silent && queue->frames_received != wakeups->frames_before_sleep &&
            ++wakeups->missed_in_a_row == MISSED_WAKEUPS_MAX) {
            sleep_forget_queue(queue);
            poll_instead(queue, POLLED_MISSED);
        }
    }
}

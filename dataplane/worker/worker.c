#include "worker/worker.h"

#include <pthread.h>
#include <semaphore.h>

#include <rte_launch.h>

#include "base/clock.h"
#include "base/failure.h"
#include "base/handover.h"
#include "ethernet/frames.h"
#include "ip/flows.h"
#include "ip/forward.h"
#include "ip/hold.h"
#include "ip/icmp.h"
#include "ipoib/receive.h"
#include "tables/rcu.h"
#include "worker/sleep.h"

enum {
    SPIN_MICROSECONDS = 200, /* of idle polling before a sleep, which costs more than a short gap */
    TICK_MS = 100,
    POLLING_SLEEP_MAX_MS = 10,
};

static struct {
    void (*function)(void *);
    void *argument;
    atomic_bool is_pending; /* its store publishes the two above; `done` hands everything back */
    sem_t done;
} call;

static char start_failure[FAILURE_TEXT_MAX];

static _Thread_local struct sources sources;
static _Thread_local bool is_stopping;

static unsigned poll_links(void)
{
    struct burst burst;
    unsigned work = 0;

    burst.ipv4_count = burst.ipv6_count = 0;
    for (unsigned i = 0; i < sources.ethernet_count; i++) {
        work += ethernet_receive(sources.ethernet[i], &burst);
        forward_burst(&burst);
    }
    /* Datagrams first: a peer sends those before it opens a connection. */
    for (unsigned i = 0; i < sources.infiniband_count; i++) {
        if (sources.infiniband[i]->datagram->is_ready)
            work += datagram_receive(sources.infiniband[i], &burst);
        forward_burst(&burst);
    }
    for (unsigned i = 0; i < sources.adapter_count; i++) {
        work += connections_receive(sources.adapters[i], &burst);
        forward_burst(&burst);
    }
    return work;
}

static unsigned poll_twins(void)
{
    struct rte_mbuf *packets[BURST_MAX];
    unsigned count = handover_take_from_twins(packets, BURST_MAX);

    for (unsigned i = 0; i < count; i++)
        forward_packet(packets[i]);
    return count;
}

static unsigned reap_sends(void)
{
    unsigned work = 0;

    for (unsigned i = 0; i < sources.adapter_count; i++)
        if (sources.adapters[i]->sends_in_flight > 0)
            work += send_queues_reap(sources.adapters[i]);
    if (work > 0 && holds_packet_count() > 0)
        holds_release_queued();
    return work;
}

static void flush(void)
{
    for (struct rte_mbuf *error; (error = icmp_take_error());)
        forward_packet(error);
    send_queues_flush();
    for (unsigned i = 0; i < sources.ethernet_count; i++)
        if (sources.ethernet[i]->ethernet->backlog_count > 0)
            ethernet_flush(sources.ethernet[i]);
    handover_flush();
}

static unsigned serve_call(void)
{
    if (likely(!atomic_load_explicit(&call.is_pending, memory_order_acquire)))
        return 0;
    atomic_store_explicit(&call.is_pending, false, memory_order_relaxed);
    if (call.function)
        call.function(call.argument);
    holds_release_all();
    flush();
    sem_post(&call.done);
    return 1;
}

/* Returns how much there was to do. */
static unsigned run_round(void)
{
    static _Thread_local uint64_t next_tick;

    worker_now = rte_rdtsc();
    if (unlikely(worker_now >= next_tick)) {
        holds_release_all();
        flows_expire_some();
        next_tick = worker_now + milliseconds(TICK_MS);
    }

    unsigned work = reap_sends();
    work += poll_links();
    work += poll_twins();
    flush();
    work += serve_call();
    rcu_worker_quiescent();
    return work;
}

/* How long the worker may sleep with no interrupt, after that many sleeps in a row; or -1. */
static int sleep_limit(unsigned sleeps)
{
    int polling = (int)RTE_MIN(1 + sleeps / 8, (unsigned)POLLING_SLEEP_MAX_MS);
    bool must_poll = false;

    for (unsigned i = 0; i < sources.ethernet_count; i++)
        must_poll |=
            !sources.ethernet[i]->ethernet->has_interrupts || sources.ethernet[i]->ethernet->backlog_count;
    for (unsigned i = 0; i < sources.infiniband_count; i++)
        must_poll |= sources.infiniband[i]->up && datagram_is_starved(sources.infiniband[i]->datagram);
    for (unsigned i = 0; i < sources.adapter_count; i++)
        must_poll |= connections_are_starved(sources.adapters[i]);
    if (must_poll)
        return polling;
    return holds_packet_count() > 0 || flow_count > 0 ? TICK_MS : -1;
}

static void sleep_until_work(void)
{
    for (unsigned sleeps = 0;; sleeps++) {
        sleep_arm(&sources);
        if (run_round() > 0)
            break;
        rcu_worker_offline();
        sleep_wait(sleep_limit(sleeps));
        rcu_worker_online();
        count(EVENT_worker_wakeups);
        if (run_round() > 0)
            break;
    }
    sleep_disarm(&sources);
}

static int run(void *unused __rte_unused)
{
    const uint64_t spin = milliseconds(1) * SPIN_MICROSECONDS / 1000;
    int error = sleep_init() ?: holds_init(forward_packet) ?: flows_init();
    uint64_t busy_at = 0;

    pthread_setname_np(pthread_self(), "worker-0");
    snprintf(start_failure, sizeof(start_failure), "%s", failure_text());
    sem_post(&call.done);
    if (error)
        return error;

    rcu_worker_online();
    while (!is_stopping) {
        if (run_round() == 0) {
            if (worker_now - busy_at < spin)
                continue;
            sleep_until_work();
        }
        busy_at = worker_now;
    }
    rcu_worker_offline();
    return 0;
}

static void wait_for_worker(void)
{
    while (sem_wait(&call.done) != 0)
        ;
}

int worker_start(unsigned lcore)
{
    sem_init(&call.done, 0, 0);
    if (rte_eal_remote_launch(run, NULL, lcore) != 0)
        return FAIL("there is no lcore for the worker");
    wait_for_worker();
    return start_failure[0] ? FAIL("%s", start_failure) : 0;
}

static void stop(void *unused __rte_unused)
{
    is_stopping = true;
}

void worker_stop(void)
{
    worker_call(stop, NULL);
    rte_eal_mp_wait_lcore();
}

void worker_call(void (*function)(void *), void *argument)
{
    call.function = function;
    call.argument = argument;
    atomic_store_explicit(&call.is_pending, true, memory_order_release);
    sleep_interrupt();
    wait_for_worker();
}

/* Removes `item` from an array whose order does not matter. */
#define REMOVE_FROM(array, count, item) \
    for (unsigned i = 0; i < (count); i++) \
        if ((array)[i] == (item)) \
    (array)[i] = (array)[--(count)]

void worker_add_link(struct link *link)
{
    if (link->kind == LINK_ETHERNET) {
        sources.ethernet[sources.ethernet_count++] = link;
        sleep_watch_port(link->ethernet);
        return;
    }

    struct adapter *adapter = link->datagram->sends.adapter;
    sources.infiniband[sources.infiniband_count++] = link;
    send_queue_register(&link->datagram->sends);
    if (adapter->link_count++ == 0) {
        sources.adapters[sources.adapter_count++] = adapter;
        sleep_watch_adapter(adapter);
    }
}

void worker_remove_link(struct link *link)
{
    /* Nothing may be left that names the link: its number will be used again. */
    while (poll_twins() > 0)
        ;
    holds_fail_link(link);
    flush();
    if (link->kind == LINK_ETHERNET) {
        ethernet_drop_backlog(link);
        REMOVE_FROM(sources.ethernet, sources.ethernet_count, link);
        sleep_forget_port(link->ethernet);
        return;
    }

    struct adapter *adapter = link->datagram->sends.adapter;
    REMOVE_FROM(sources.infiniband, sources.infiniband_count, link);
    send_queue_unregister(&link->datagram->sends);
    if (--adapter->link_count == 0) {
        REMOVE_FROM(sources.adapters, sources.adapter_count, adapter);
        sleep_forget_adapter(adapter);
    }
}

void worker_drain_connections(struct adapter *adapter)
{
    struct burst burst = {0};

    for (unsigned round = 0; round < CONNECTION_RECEIVES / BURST_MAX; round++) {
        unsigned count = connections_receive(adapter, &burst);

        forward_burst(&burst);
        flush();
        if (count < BURST_MAX)
            return;
    }
}

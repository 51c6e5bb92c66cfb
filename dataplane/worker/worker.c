#include "worker/worker.h"

#include <pthread.h>
#include <semaphore.h>

#include <rte_launch.h>

#include "base/failure.h"
#include "capture/capture.h"
#include "capture/sflow.h"
#include "capture/talkers.h"
#include "ethernet/frames.h"
#include "fast_path/forward.h"
#include "fit/mss_sessions.h"
#include "ip/adjacency.h"
#include "ip/hold.h"
#include "ip/icmp.h"
#include "ipoib/receive.h"
#include "packet/inbox.h"
#include "packet/punt_queue.h"
#include "tables/rcu.h"
#include "worker/reseat.h"
#include "worker/sampler.h"
#include "worker/sleep.h"
#include "worker/sources.h"

/* An idle worker polls for this long before it sleeps, because waking up costs more than a short gap. */
enum { SPIN_MICROSECONDS = 200 };
/* Some drivers return no more than FULL_BURST packets, however many are waiting. */
enum { FULL_BURST = 32, PACKETS_IN_A_ROW = 256 };

static struct {
    void (*function)(void *);
    void *argument;
    sem_t done;
    /* Setting a worker's flag publishes the function and its argument. The worker then posts `done`. */
    struct __rte_cache_aligned {
        atomic_bool is_due;
    } workers[WORKER_MAX];
} visit;

static char start_failure[FAILURE_TEXT_MAX];
static _Thread_local bool is_stopping;
static _Thread_local bool was_busy; /* The last round has moved packets. */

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

/* While more input is waiting, what gains from being gathered is left for a later flush. */
static void flush_ports(bool more_is_waiting)
{
    if (staging.count > 0 && (!more_is_waiting || staged_lists_are_long()))
        send_queues_flush();
    for (unsigned i = 0; i < sources.ethernet_count; i++)
        if (sources.ethernet[i]->backlog_count > 0 &&
            !(more_is_waiting && ethernet_is_gathering(sources.ethernet[i])))
            ethernet_flush(sources.ethernet[i]);
}

/*
 * Adds a poll's packets to `work`, and returns whether to poll the same source again at once. A source that
 * fills its bursts gets several polls in a row, because polling the idle ones costs as much as several
 * packets.
 */
static bool stay(unsigned received, unsigned *work)
{
    *work += received;
    if (received < FULL_BURST || *work % PACKETS_IN_A_ROW < received || inboxes_are_behind())
        return false;
    flush_ports(true);
    reap_sends();
    return true;
}

static bool forward_and_stay(struct burst *burst, unsigned received, bool may_use_rss, unsigned *work)
{
    talkers_watch(burst);
    sflow_watch(burst);
    IF_CAPTURING(capture_burst(burst));
    forward_burst(burst, may_use_rss);
    return stay(received, work);
}

static unsigned receive_datagrams(struct datagram_ring *ring, struct burst *burst)
{
    const unsigned count =
        unlikely(reseat_involves(ring)) ? reseat_receive(burst) : datagram_receive(ring, burst);

    sampler_watch(burst, ring->adapter, ring);
    return count;
}

static unsigned receive_messages(struct adapter_queues *adapter, struct burst *burst)
{
    const unsigned count = connections_receive(adapter, burst);

    sampler_watch(burst, adapter, NULL);
    return count;
}

static unsigned poll_ports(void)
{
    struct burst burst;
    unsigned work = 0;

    for (unsigned i = 0; i < sources.ethernet_count; i++) {
        struct ethernet_queue *queue = sources.ethernet[i];

        if (unlikely(queue->has_standby))
            bond_drain_standby(&queue->port->bond, queue->port_id, queue->number, queue->port->by_vlan[0]);
        while (queue->receives && forward_and_stay(&burst, ethernet_receive(queue, &burst),
                                                   queue->port->queue_count == 1, &work))
            ;
    }
    /* Datagrams are polled before connections, because a peer sends them before it opens a connection. */
    for (unsigned i = 0; i < sources.ring_count; i++)
        while (ring_is_open(sources.rings[i]) &&
               forward_and_stay(&burst, receive_datagrams(sources.rings[i], &burst), true, &work))
            ;
    for (unsigned i = 0; i < sources.adapter_count; i++)
        while (sources.adapters[i]->has_connections &&
               forward_and_stay(&burst, receive_messages(sources.adapters[i], &burst), false, &work))
            ;
    return work;
}

static void forward_taken(struct rte_mbuf **packets, unsigned count)
{
    struct burst burst;

    burst.count = 0;
    for (unsigned i = 0; i < count; i++) {
        if (packet_is_forwarded(packets[i]))
            burst_set_from_mbuf(&burst, burst.count++, packets[i], ip_ethertype(packet_data(packets[i])));
        else
            forward_packet(packets[i]);
    }
    forward_handed_over(&burst);
}

static unsigned poll_inbox(void)
{
    struct rte_mbuf *packets[BURST_MAX];
    unsigned work = 0, count;

    do {
        count = inbox_take(packets, BURST_MAX);
        forward_taken(packets, count);
    } while (stay(count, &work));
    return work;
}

/*
 * Polls every source. Under overload it does so several times while the staged lists are short, because sends
 * to many connections share doorbells only if many are gathered.
 */
static unsigned poll_sources(void)
{
    unsigned work = 0, received;

    do {
        received = (likely(!inboxes_are_behind()) ? poll_ports() : 0) + poll_inbox();
        work += received;
    } while (received >= PACKETS_IN_A_ROW && work + PACKETS_IN_A_ROW <= STAGED_SENDS &&
             !staged_lists_are_long());
    return work;
}

/* Ports are flushed before inboxes, so that a flow which moves to another worker is not reordered. */
static void flush(void)
{
    for (struct rte_mbuf *error; (error = icmp_take_error());)
        forward_packet(error);
    flush_ports(false);
    inboxes_flush();
    punt_queue_flush();
}

static void release_peer(void *peer)
{
    hold_release_peer(peer);
}

static bool serve_visit(void)
{
    atomic_bool *is_due = &visit.workers[this_worker].is_due;

    if (likely(!atomic_load_explicit(is_due, memory_order_acquire)))
        return false;
    *is_due = false;
    if (visit.function)
        visit.function(visit.argument);
    if (visit.function != release_peer)
        holds_release_all();
    flush();
    sem_post(&visit.done);
    return true;
}

static void tend_bonds(void)
{
    for (unsigned i = 0; i < sources.ethernet_count; i++)
        if (sources.ethernet[i]->balance)
            ethernet_tend_lacp(sources.ethernet[i]);
}

/* This is one pass of the worker's loop. It returns 0 if there was nothing to do. */
static unsigned run_round(void)
{
    static _Thread_local uint64_t next_tick;
    uint64_t now = rte_rdtsc();

    if (was_busy)
        counters.busy_cycles += now - worker_now;
    worker_now = now;
    if (unlikely(worker_now >= next_tick)) {
        holds_release_all();
        if (this_worker == 0)
            mss_sessions_expire_some();
        tend_bonds();
        next_tick = worker_now + milliseconds(TICK_MS);
    }

    unsigned work = reap_sends() + poll_sources();
    flush();
    was_busy = work > 0;
    work += unlikely(reseat_port) && reseat_drain();
    work += serve_visit();
    rcu_worker_quiescent();
    return work;
}

static void sleep_until_work(void)
{
    for (unsigned sleeps = 0;; sleeps++) {
        sleep_arm();

        bool is_idle = run_round() == 0;
        if (is_idle) {
            rcu_worker_offline();
            sleep_wait(sleeps, holds_packet_count() > 0 || (this_worker == 0 && mss_sessions_exist()));
            rcu_worker_online();
            count(EVENT_worker_wakeups);
        }
        /*
         * Disarm after every wait, because mlx4 and mlx5 read their event only then, and cannot be armed
         * again until they have.
         */
        sleep_disarm();
        if (!is_idle)
            return;

        unsigned work = run_round();
        sleep_review();
        if (work > 0)
            return;
    }
}

static int set_up(void)
{
    char name[16];

    this_worker = rte_lcore_id() - 1;
    snprintf(name, sizeof(name), "worker-%u", this_worker);
    pthread_setname_np(pthread_self(), name);
    pools_choose_own();
    sleep_init();
    staging_init();

    int error = holds_init(forward_packet) ?: adjacencies_init();
    snprintf(start_failure, sizeof(start_failure), "%s", failure_text());
    sem_post(&visit.done);
    return error;
}

static int run(void *unused)
{
    const uint64_t spin = milliseconds(1) * SPIN_MICROSECONDS / 1000;
    uint64_t busy_at = 0;

    if (set_up() != 0)
        return -1;
    rcu_worker_online();
    while (!is_stopping) {
        if (run_round() == 0) {
            if (worker_now - busy_at < spin)
                continue;
            sleep_until_work();
        }
        /* After a mere visit, the worker takes one more round to finish what that began, and sleeps again. */
        if (was_busy)
            busy_at = worker_now;
    }
    rcu_worker_offline();
    return 0;
}

static void wait_for_one(void)
{
    while (sem_wait(&visit.done) != 0)
        ;
}

int workers_start(void)
{
    sem_init(&visit.done, 0, 0);
    for (unsigned worker = 0; worker < worker_count; worker++) {
        if (rte_eal_remote_launch(run, NULL, 1 + worker) != 0)
            return FAIL("there is no lcore for worker %u", worker);
        wait_for_one();
        if (start_failure[0])
            return FAIL("%s", start_failure);
    }
    return 0;
}

static void visit_all_in(worker_set workers, void (*function)(void *), void *argument)
{
    visit.function = function;
    visit.argument = argument;
    WORKER_FOREACH_IN (worker, workers) {
        visit.workers[worker].is_due = true;
        worker_wake(worker);
    }
    for (int left = __builtin_popcountll(workers); left > 0; left--)
        wait_for_one();
}

void worker_visit(unsigned worker, void (*function)(void *), void *argument)
{
    visit_all_in(worker_bit(worker), function, argument);
}

void workers_visit(void (*function)(void *), void *argument)
{
    visit_all_in(all_workers(), function, argument);
}

void workers_release_peer(struct peer *peer)
{
    visit_all_in(peer->holding, release_peer, peer);
}

void workers_refresh(void)
{
    workers_visit(NULL, NULL);
}

void workers_reconsider(void)
{
    changes_note(CHANGED_ANYTHING, 0);
    workers_refresh();
}

void workers_reconsider_link(const struct link *link)
{
    neighbours_note_change(link);
    workers_refresh();
}

/* Other workers go on filling the inbox, so this takes only what is there at first. */
static void empty_inbox(void *unused)
{
    struct rte_mbuf *packets[BURST_MAX];

    for (unsigned sender = 0; sender <= worker_count; sender++) {
        for (unsigned left = inbox_count_from(sender), count; left > 0; left -= count) {
            count = inbox_take_from(sender, packets, RTE_MIN(left, (unsigned)BURST_MAX));
            forward_taken(packets, count);
            flush();
            reap_sends();
        }
    }
}

void workers_empty_inboxes(void)
{
    /* The second pass is for the packets that workers handed off to each other in the first. */
    for (unsigned times = RTE_MIN(worker_count, 2U); times > 0; times--)
        workers_visit(empty_inbox, NULL);
}

static void stop(void *unused)
{
    is_stopping = true;
}

void workers_stop(void)
{
    workers_visit(stop, NULL);
    rte_eal_mp_wait_lcore();
}

static void drain_ring(void *port)
{
    struct datagram_ring *ring = datagram_own_ring(port);
    const uint32_t posted = ring->posted, catch_ups = ring->catch_ups;
    struct burst burst;

    while (ring->catch_ups == catch_ups && (int32_t)(ring->completed - posted) < 0) {
        datagram_receive(ring, &burst);
        IF_CAPTURING(capture_burst(&burst));
        forward_burst(&burst, true);
        flush();
        reap_sends();
    }
}

void workers_drain_rings(struct datagram_port *port)
{
    workers_visit(drain_ring, port);
}

void worker_drain_connections(struct adapter_queues *queues)
{
    struct burst burst;

    for (unsigned round = 0; round < CONNECTION_RECEIVES / BURST_MAX; round++) {
        unsigned count = connections_receive(queues, &burst);

        IF_CAPTURING(capture_burst(&burst));
        forward_burst(&burst, false);
        flush();
        if (count < BURST_MAX)
            return;
    }
}

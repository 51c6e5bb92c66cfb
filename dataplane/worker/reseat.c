#include "worker/reseat.h"

#include "fast_path/forward.h"
#include "ipoib/receive.h"
#include "packet/headers.h"
#include "packet/inbox.h"
#include "tables/rcu.h"
#include "worker/sources.h"
#include "worker/worker.h"

enum { LIFETIME_MS = 5000, BACKLOG_PATIENCE_MS = 1, KEYS_PER_FAMILY = 32 };

static struct {
    struct datagram_port *port;
    uint16_t lid;
    unsigned from, to;
    uint64_t ends_at;
    _Atomic unsigned drains_asked, drains_done;

    /* Only the new worker uses these. */
    uint64_t keys_seen;
    struct burst put_aside;

    /* Only the old worker uses these. */
    enum { DRAIN_NOT_BEGUN, DRAIN_RING, DRAIN_QUEUES, DRAIN_OTHERS } step;
    uint32_t posted, catch_ups;
    uint64_t backlog_deadline, period;
} reseat;

_Thread_local struct datagram_port *reseat_port;

static void join(void *unused)
{
    reseat_port = reseat.port;
}

static void leave(void *unused)
{
    if (this_worker == reseat.to)
        forward_burst(&reseat.put_aside, true);
    reseat_port = NULL;
}

void reseat_begin(struct datagram_port *port, uint16_t lid, unsigned from, unsigned to)
{
    reseat_end();
    reseat = (typeof(reseat)){
        .port = port, .lid = lid, .from = from, .to = to, .ends_at = rte_rdtsc() + milliseconds(LIFETIME_MS)};
    worker_visit(from, join, NULL);
    worker_visit(to, join, NULL);
}

void reseat_end(void)
{
    if (!reseat.port)
        return;
    worker_visit(reseat.to, leave, NULL);
    worker_visit(reseat.from, leave, NULL);
    reseat.port = NULL;
}

void reseat_end_if_old(void)
{
    if (rte_rdtsc() >= reseat.ends_at)
        reseat_end();
}

/*
 * The host switches once for each address that it has resolved to us: its router in each family, and on a
 * bridge every host across. Each of those gets a bit, though hosts across a bridge may share one.
 */
static uint64_t keys_in(const struct burst *burst)
{
    uint64_t keys = 0;

    for (unsigned place = 0; place < burst->count; place++) {
        uint8_t *ip = head_ip_header(burst->packets[place]);
        const bool is_ipv6 = ip_is_ipv6(ip);
        const unsigned host = reseat.port->link->bridge ? ip_destination(ip).bytes[15] % KEYS_PER_FAMILY : 0;

        if (*source_lid_of(ip) == reseat.lid && ethertype_is_ip(burst->metadata[place].type) &&
            (burst->metadata[place].port & (PACKET_MULTICAST | PACKET_LINK_MASK)) ==
                reseat.port->link->number)
            keys |= (uint64_t)1 << (is_ipv6 * KEYS_PER_FAMILY + host);
    }
    return keys;
}

unsigned reseat_receive(struct burst *burst)
{
    if (this_worker == reseat.to && reseat.put_aside.count > 0) {
        burst->count = 0;
        if (reseat.drains_done == reseat.drains_asked) {
            *burst = reseat.put_aside;
            reseat.put_aside.count = 0;
        }
        return burst->count;
    }

    const unsigned count = datagram_receive(datagram_own_ring(reseat.port), burst);
    const uint64_t new_keys = this_worker == reseat.to ? keys_in(burst) & ~reseat.keys_seen : 0;
    if (new_keys) {
        reseat.keys_seen |= new_keys;
        reseat.put_aside = *burst;
        burst->count = 0;
        reseat.drains_asked++;
        worker_wake(reseat.from);
    }
    return count;
}

/* A NIC that is overloaded always has a backlog, and loses packets anyway, so it is waited for only briefly.
 */
static bool has_backlog(void)
{
    for (unsigned i = 0; i < sources.ethernet_count; i++)
        if (sources.ethernet[i]->backlog_count > 0)
            return worker_now < reseat.backlog_deadline;
    return false;
}

bool reseat_drain(void)
{
    const struct datagram_ring *ring = datagram_own_ring(reseat_port);

    if (this_worker != reseat.from || reseat.drains_done == reseat.drains_asked)
        return false;
    if (reseat.step == DRAIN_NOT_BEGUN) {
        reseat.posted = ring->posted;
        reseat.catch_ups = ring->catch_ups;
        reseat.step = DRAIN_RING;
    }
    /* The host's earlier packets have gone once a poll has emptied the ring, or the ring has come round. */
    if (reseat.step == DRAIN_RING &&
        (ring->catch_ups != reseat.catch_ups || (int32_t)(ring->completed - reseat.posted) >= 0)) {
        inboxes_mark();
        reseat.backlog_deadline = worker_now + milliseconds(BACKLOG_PATIENCE_MS);
        reseat.step = DRAIN_QUEUES;
    }
    if (reseat.step == DRAIN_QUEUES && inboxes_have_passed_mark() && !has_backlog()) {
        reseat.period = rcu_begin_period();
        reseat.step = DRAIN_OTHERS;
    }
    /* A worker sends what it has taken from its inbox by the end of that round. */
    if (reseat.step == DRAIN_OTHERS && rcu_period_has_ended(reseat.period)) {
        reseat.step = DRAIN_NOT_BEGUN;
        reseat.drains_done++;
        worker_wake(reseat.to);
    }
    return true;
}

#include "packet/inbox.h"

#include <rte_errno.h>
#include <rte_ring.h>

#include "base/counters.h"
#include "base/failure.h"
#include "base/workers.h"

/* An outbox has room for all packets of a hold, since those may be released to another worker at once. */
enum { INBOX_SLOTS = 512, OUTBOX_SLOTS = 2048 };

struct outbox {
    unsigned count;
    struct rte_mbuf *packets[OUTBOX_SLOTS];
};

/*
 * Packets from the twins have their own rings, so that forwarded traffic cannot crowd out ARP or a routing
 * protocol.
 */
static struct rte_ring *inboxes[WORKER_MAX], *twin_inboxes[WORKER_MAX];
static struct outbox *outboxes[WORKER_MAX]; /* Each worker has an array with one outbox per worker. */

static _Thread_local uint16_t filled; /* A bit is set for each outbox that holds packets. */

int inboxes_init(void)
{
    for (unsigned worker = 0; worker < worker_count; worker++) {
        char name[RTE_RING_NAMESIZE];

        snprintf(name, sizeof(name), "inbox%u", worker);
        inboxes[worker] = rte_ring_create(name, INBOX_SLOTS, SOCKET_ID_ANY, RING_F_SC_DEQ);
        snprintf(name, sizeof(name), "twin_inbox%u", worker);
        twin_inboxes[worker] =
            rte_ring_create(name, INBOX_SLOTS, SOCKET_ID_ANY, RING_F_SP_ENQ | RING_F_SC_DEQ);
        outboxes[worker] = calloc(worker_count, sizeof(struct outbox));
        if (!inboxes[worker] || !twin_inboxes[worker] || !outboxes[worker])
            return FAIL("cannot make the workers' queues: %s", rte_strerror(rte_errno));
    }
    return 0;
}

void inbox_put(unsigned worker, struct rte_mbuf *packet)
{
    if (rte_ring_enqueue(twin_inboxes[worker], packet) != 0)
        drop(packet, DROP_worker_queue_full);
}

void inbox_handoff(unsigned worker, struct rte_mbuf *packet)
{
    struct outbox *outbox = &outboxes[this_worker][worker];

    if (unlikely(outbox->count == OUTBOX_SLOTS)) {
        drop(packet, DROP_worker_queue_full);
        return;
    }
    outbox->packets[outbox->count++] = packet;
    filled |= 1U << worker;
    count(EVENT_handed_on);
}

void inboxes_flush(void)
{
    for (unsigned left = filled; left; left &= left - 1) {
        unsigned worker = __builtin_ctz(left);
        struct outbox *outbox = &outboxes[this_worker][worker];
        unsigned taken =
            rte_ring_enqueue_burst(inboxes[worker], (void **)outbox->packets, outbox->count, NULL);

        worker_wake(worker);
        outbox->count -= taken;
        if (outbox->count == 0)
            filled &= ~(1U << worker);
        else
            memmove(outbox->packets, outbox->packets + taken, outbox->count * sizeof(struct rte_mbuf *));
    }
}

bool inboxes_are_behind(void)
{
    return filled != 0;
}

unsigned inbox_take(struct rte_mbuf **packets, unsigned room)
{
    unsigned count = rte_ring_dequeue_burst(twin_inboxes[this_worker], (void **)packets, room / 2, NULL);

    if (worker_count > 1)
        count += rte_ring_dequeue_burst(inboxes[this_worker], (void **)packets + count, room - count, NULL);
    return count;
}

unsigned inbox_backlog(void)
{
    unsigned count = rte_ring_count(inboxes[this_worker]) + rte_ring_count(twin_inboxes[this_worker]);

    for (unsigned worker = 0; worker < worker_count; worker++)
        count += outboxes[this_worker][worker].count;
    return count;
}

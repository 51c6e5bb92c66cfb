#include "packet/punt_queue.h"

#include <stdatomic.h>
#include <sys/eventfd.h>

#include <rte_errno.h>
#include <rte_ring.h>

#include "base/clock.h"
#include "base/counters.h"
#include "base/failure.h"

enum { PACKET_SLOTS = 512, NOTICE_SLOTS = 4096, TWIN_PACKETS_PER_SECOND = 50000 };

static struct rte_ring *to_twins[TWIN_CLASS_COUNT], *notices;
static atomic_bool failure, bell_rung;
static int bell;

static _Thread_local struct rate_limit twin_limits[TWIN_CLASS_COUNT];
static _Thread_local bool unannounced;

static struct rte_ring *create_ring(const char *name, unsigned entry_size, unsigned slots)
{
    return rte_ring_create_elem(name, entry_size, slots, SOCKET_ID_ANY, RING_F_SC_DEQ);
}

int handover_init(void)
{
    to_twins[TWIN_URGENT] = create_ring("to_twins_urgent", sizeof(void *), PACKET_SLOTS);
    to_twins[TWIN_ORDINARY] = create_ring("to_twins", sizeof(void *), PACKET_SLOTS);
    to_twins[TWIN_FORWARDED] = create_ring("to_twins_forwarded", sizeof(void *), PACKET_SLOTS);
    notices = create_ring("notices", sizeof(struct notice), NOTICE_SLOTS);
    if (!to_twins[TWIN_URGENT] || !to_twins[TWIN_ORDINARY] || !to_twins[TWIN_FORWARDED] || !notices)
        return FAIL("cannot make the main thread's queues: %s", rte_strerror(rte_errno));
    bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    return bell < 0 ? FAIL("cannot make an eventfd: %m") : 0;
}

void handover_to_twin(struct rte_mbuf *packet, enum twin_class class)
{
    if (!rate_allows(&twin_limits[class], worker_now, TWIN_PACKETS_PER_SECOND, PACKET_SLOTS))
        drop(packet, DROP_twin_policed);
    else if (rte_ring_enqueue(to_twins[class], packet) != 0)
        drop(packet, DROP_twin_queue_full);
    else
        unannounced = true;
}

void handover_notice(struct notice notice)
{
    if (rte_ring_enqueue_elem(notices, &notice, sizeof(notice)) != 0)
        count(EVENT_notices_lost);
    unannounced = true;
}

void handover_report_failure(void)
{
    failure = true;
    unannounced = true;
}

/* One system call per turn of the main thread, however much is handed over meanwhile. */
void handover_ring_again(void)
{
    if (!atomic_exchange(&bell_rung, true))
        eventfd_write(bell, 1);
}

void handover_flush(void)
{
    if (unannounced)
        handover_ring_again();
    unannounced = false;
}

int handover_descriptor(void)
{
    return bell;
}

void handover_acknowledge(void)
{
    eventfd_t ignored;

    eventfd_read(bell, &ignored);
    bell_rung = false;
}

struct rte_mbuf *handover_take_of_class(enum twin_class class)
{
    void *packet;

    return rte_ring_dequeue(to_twins[class], &packet) == 0 ? packet : NULL;
}

struct rte_mbuf *handover_take_for_twin(void)
{
    return handover_take_of_class(TWIN_URGENT)
               ?: handover_take_of_class(TWIN_ORDINARY)
               ?: handover_take_of_class(TWIN_FORWARDED);
}

unsigned handover_backlog(enum twin_class class)
{
    return rte_ring_count(to_twins[class]);
}

bool handover_take_notice(struct notice *notice)
{
    return rte_ring_dequeue_elem(notices, notice, sizeof(*notice)) == 0;
}

bool handover_take_failure(void)
{
    return atomic_exchange(&failure, false);
}

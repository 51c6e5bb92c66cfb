#include "packet/punt_queue.h"

#include <stdatomic.h>
#include <sys/eventfd.h>

#include <rte_errno.h>
#include <rte_ring.h>

#include "base/clock.h"
#include "base/counters.h"
#include "base/failure.h"

enum { PACKET_SLOTS = 512, NOTICE_SLOTS = 4096, TWIN_PACKETS_PER_SECOND = 50000 };

static struct rte_ring *to_twins[PUNT_CLASS_COUNT], *notices;
static atomic_bool failure, is_signalled;
static int wakeup_fd;

static _Thread_local struct rate_limit twin_limits[PUNT_CLASS_COUNT];
static _Thread_local bool unannounced;

static struct rte_ring *create_ring(const char *name, unsigned entry_size, unsigned slots)
{
    return rte_ring_create_elem(name, entry_size, slots, SOCKET_ID_ANY, RING_F_SC_DEQ);
}

int punt_queue_init(void)
{
    static const char *const names[PUNT_CLASS_COUNT] = {"punt_urgent", "punt_arp", "punt_nd", "punt_ordinary",
                                                        "punt_forwarded"};
    bool has_all = true;

    for (int class = 0; class < PUNT_CLASS_COUNT; class ++) {
        to_twins[class] = create_ring(names[class], sizeof(void *), PACKET_SLOTS);
        has_all = has_all && to_twins[class];
    }
    notices = create_ring("notices", sizeof(struct notice), NOTICE_SLOTS);
    if (!has_all || !notices)
        return FAIL("cannot make the punt queue: %s", rte_strerror(rte_errno));
    wakeup_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    return wakeup_fd < 0 ? FAIL("cannot make an eventfd: %m") : 0;
}

void punt_queue_put(struct rte_mbuf *packet, enum punt_class class)
{
    if (!rate_allows(&twin_limits[class], worker_now, TWIN_PACKETS_PER_SECOND, PACKET_SLOTS))
        drop(packet, DROP_twin_policed);
    else if (rte_ring_enqueue(to_twins[class], packet) != 0)
        drop(packet, DROP_twin_queue_full);
    else
        unannounced = true;
}

void punt_queue_notify(struct notice notice)
{
    if (rte_ring_enqueue_elem(notices, &notice, sizeof(notice)) != 0)
        count(EVENT_notices_lost);
    unannounced = true;
}

void punt_queue_report_failure(void)
{
    failure = true;
    unannounced = true;
}

/* The flag limits the system calls to one per turn of the main thread, however much is queued. */
void punt_queue_signal(void)
{
    if (!atomic_exchange(&is_signalled, true))
        eventfd_write(wakeup_fd, 1);
}

void punt_queue_flush(void)
{
    if (unannounced)
        punt_queue_signal();
    unannounced = false;
}

int punt_queue_descriptor(void)
{
    return wakeup_fd;
}

void punt_queue_acknowledge(void)
{
    eventfd_t ignored;

    eventfd_read(wakeup_fd, &ignored);
    is_signalled = false;
}

struct rte_mbuf *punt_queue_take_of_class(enum punt_class class)
{
    void *packet;

    return rte_ring_dequeue(to_twins[class], &packet) == 0 ? packet : NULL;
}

static struct rte_mbuf *take_from_stranger(void)
{
    static bool is_turn_of_arp;

    is_turn_of_arp = !is_turn_of_arp;
    return punt_queue_take_of_class(is_turn_of_arp ? PUNT_STRANGER_ARP : PUNT_STRANGER_ND)
               ?: punt_queue_take_of_class(is_turn_of_arp ? PUNT_STRANGER_ND : PUNT_STRANGER_ARP);
}

struct rte_mbuf *punt_queue_take(void)
{
    return punt_queue_take_of_class(PUNT_URGENT)
 ?: take_from_stranger()
               ?: punt_queue_take_of_class(PUNT_ORDINARY)
               ?: punt_queue_take_of_class(PUNT_FORWARDED);
}

unsigned punt_queue_backlog(enum punt_class class)
{
    return rte_ring_count(to_twins[class]);
}

bool punt_queue_take_notice(struct notice *notice)
{
    return rte_ring_dequeue_elem(notices, notice, sizeof(*notice)) == 0;
}

bool punt_queue_take_failure(void)
{
    return atomic_exchange(&failure, false);
}

#include "packet/punt_queue.h"

#include <stdatomic.h>
#include <sys/eventfd.h>

#include <rte_errno.h>
#include <rte_ring.h>

#include "base/counters.h"
#include "base/failure.h"
#include "base/quota.h"

enum { PACKET_SLOTS = 512, NOTICE_SLOTS = 4096, TWIN_PACKETS_PER_SECOND = 50000 };

struct queue {
    struct rte_ring *ring;
    _Atomic unsigned by_vrf[VRF_MAX];
};

struct punted {
    struct rte_mbuf *packet;
    uint16_t vrf;
};

static struct queue to_twins[PUNT_CLASS_COUNT], notices;
static atomic_bool failure, is_signalled;
static int wakeup_fd;

static _Thread_local struct shared_limit limits[PUNT_CLASS_COUNT];
static _Thread_local bool unannounced;

static bool create(struct queue *queue, const char *name, unsigned entry_size, unsigned slots)
{
    queue->ring = rte_ring_create_elem(name, entry_size, slots, SOCKET_ID_ANY, RING_F_SC_DEQ);
    return queue->ring;
}

int punt_queue_init(void)
{
    static const char *const names[PUNT_CLASS_COUNT] = {"punt_urgent", "punt_arp", "punt_nd", "punt_ordinary",
                                                        "punt_forwarded"};
    bool has_all = true;

    for (int class = 0; class < PUNT_CLASS_COUNT; class ++)
        has_all = has_all && create(&to_twins[class], names[class], sizeof(struct punted), PACKET_SLOTS);
    if (!has_all || !create(&notices, "notices", sizeof(struct notice), NOTICE_SLOTS))
        return FAIL("cannot make the punt queue: %s", rte_strerror(rte_errno));
    wakeup_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    return wakeup_fd < 0 ? FAIL("cannot make an eventfd: %m") : 0;
}

static __rte_always_inline bool enqueue(struct queue *queue, void *entry, unsigned size, uint16_t vrf)
{
    const unsigned own = queue->by_vrf[vrf]++;

    if (queue_has_room(rte_ring_get_capacity(queue->ring), rte_ring_count(queue->ring), own) &&
        rte_ring_enqueue_elem(queue->ring, entry, size) == 0)
        return true;
    queue->by_vrf[vrf]--;
    return false;
}

void punt_queue_put(struct rte_mbuf *packet, enum punt_class class, uint16_t vrf)
{
    if (!shared_limit_allows(&limits[class], vrf, TWIN_PACKETS_PER_SECOND, PACKET_SLOTS))
        drop(packet, DROP_twin_policed);
    else if (!enqueue(&to_twins[class], &(struct punted){packet, vrf}, sizeof(struct punted), vrf))
        drop(packet, DROP_twin_queue_full);
    else
        unannounced = true;
}

void punt_queue_notify(struct notice notice)
{
    if (!enqueue(&notices, &notice, sizeof(notice), notice.vrf))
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
    struct punted punted;

    if (rte_ring_dequeue_elem(to_twins[class].ring, &punted, sizeof(punted)) != 0)
        return NULL;
    to_twins[class].by_vrf[punted.vrf]--;
    return punted.packet;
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
    return rte_ring_count(to_twins[class].ring);
}

bool punt_queue_take_notice(struct notice *notice)
{
    if (rte_ring_dequeue_elem(notices.ring, notice, sizeof(*notice)) != 0)
        return false;
    notices.by_vrf[notice->vrf]--;
    return true;
}

bool punt_queue_take_failure(void)
{
    return atomic_exchange(&failure, false);
}

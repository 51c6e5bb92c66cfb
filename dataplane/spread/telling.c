#include "spread/telling.h"

#include "base/clock.h"
#include "base/counters.h"
#include "base/failure.h"
#include "framing/messages.h"
#include "packet/inbox.h"
#include "spread/claims.h"
#include "spread/shares.h"
#include "spread/told.h"

enum { DELAY_MS = 50, REPEAT_AFTER_MS = 500, REPEATS = 2, TICK_MICROSECONDS = 1000, MESSAGES_PER_TICK = 128 };
/* A host with a static entry never moves, so the pause before it is told again grows to the second of these.
 */
enum { FIRST_PAUSE_MS = 250, LONGEST_PAUSE_MS = 60000 };

/* A host waits in each queue at most once. All wait equally long there, so the first is due first. */
struct waiting {
    TAILQ_ENTRY(waiting) in_queue;
    struct peer *peer; /* This is NULL unless it is in the queue. */
    uint64_t due;
};

TAILQ_HEAD(queue, waiting);

static_assert(ROUTER_ADDRESS_MAX <= 32, "each router address has a bit");

static struct host {
    struct waiting to_tell, to_repeat;
    uint32_t routers_due; /* Each bit stands for one of the link's router addresses. */
    unsigned repeats_left;
    uint64_t last_told_again, pause;
} hosts[PEER_MAX];

static struct queue to_tell = TAILQ_HEAD_INITIALIZER(to_tell), to_repeat = TAILQ_HEAD_INITIALIZER(to_repeat);
static sd_event_source *timer;

static void leave(struct queue *queue, struct waiting *waiting)
{
    if (waiting->peer)
        TAILQ_REMOVE(queue, waiting, in_queue);
    waiting->peer = NULL;
}

static void run_soon(void)
{
    if (sd_event_source_get_enabled(timer, NULL) > 0)
        return;
    sd_event_source_set_time_relative(timer, TICK_MICROSECONDS);
    sd_event_source_set_enabled(timer, SD_EVENT_ONESHOT);
}

static void enter(struct queue *queue, struct waiting *waiting, struct peer *peer, unsigned delay_ms)
{
    if (waiting->peer)
        return;
    waiting->peer = peer;
    waiting->due = rte_rdtsc() + milliseconds(delay_ms);
    TAILQ_INSERT_TAIL(queue, waiting, in_queue);
    run_soon();
}

/* A peer without a seat is left out. It is told everything when it gets one. */
static void schedule(struct peer *peer, uint32_t routers)
{
    struct host *host = &hosts[peer_slot(peer)];

    if (!peer->settings)
        return;
    host->routers_due |= routers;
    enter(&to_tell, &host->to_tell, peer, DELAY_MS);
}

static void schedule_everything(struct peer *peer)
{
    struct told *told;

    LIST_FOREACH (told, told_to_peer(peer), in_peer)
        told->is_due = true;
    schedule(peer, UINT32_MAX);
}

void tell_everything(struct peer *peer, bool repeats)
{
    struct host *host = &hosts[peer_slot(peer)];

    leave(&to_tell, &host->to_tell);
    leave(&to_repeat, &host->to_repeat);
    schedule_everything(peer);
    host->repeats_left = REPEATS;
    if (repeats)
        enter(&to_repeat, &host->to_repeat, peer, REPEAT_AFTER_MS);
}

void tell_everyone(const struct link *link, union address address)
{
    const int place = claims_router_place(link, address);
    struct told *told;

    if (place >= 0)
        INDEX_FOREACH (peer, peer, &peers)
            if (peer_link(peer) == link)
                schedule(peer, 1U << place);
    LIST_FOREACH (told, told_of_address(link, address), in_address) {
        told->is_due = true;
        schedule(told->peer, 0);
    }
}

void tell_shares(struct peer *peer)
{
    const struct router_addresses *balanced = shares_addresses(peer_link(peer));

    for (unsigned i = 0; i < balanced->count; i++) {
        const int place = claims_router_place(peer_link(peer), balanced->addresses[i]);

        if (place >= 0)
            schedule(peer, 1U << place);
    }
}

void tell_again(struct peer *peer, union address address)
{
    struct host *host = &hosts[peer_slot(peer)];
    const uint64_t now = rte_rdtsc(), since = now - host->last_told_again;
    const bool is_router = address_is_unset(address) || claims_router_place(peer_link(peer), address) >= 0;
    struct told *told = is_router ? NULL : told_note(peer, address);

    if (told)
        told->is_due = true;
    if (since < host->pause)
        return;
    host->pause = since > 2 * milliseconds(LONGEST_PAUSE_MS)
                      ? milliseconds(FIRST_PAUSE_MS)
                      : RTE_MIN(2 * host->pause, milliseconds(LONGEST_PAUSE_MS));
    host->last_told_again = now;
    schedule(peer, UINT32_MAX);
}

void tell_now(const struct peer *peer, union address address)
{
    const struct link *link = peer_link(peer);
    const bool is_balanced = shares_divide(link, address);

    if (is_balanced ? !link->up || !shares_allow(link, address, &peer->mac) : !claims_allow(link, address))
        return;
    count(is_balanced ? EVENT_shares_told : EVENT_seats_told);
    send_announcement(link, peer->mac, address);
}

/* Sends at most `room` announcements, and returns how many. Fewer than that means that the peer is done. */
static unsigned tell_what_is_due(struct peer *peer, unsigned room)
{
    const struct router_addresses *routers = claims_routers(peer_link(peer));
    uint32_t *due = &hosts[peer_slot(peer)].routers_due;
    unsigned sent = 0;
    struct told *told;

    for (*due &= (UINT64_C(1) << routers->count) - 1; *due && sent < room; *due &= *due - 1, sent++)
        tell_now(peer, routers->addresses[__builtin_ctz(*due)]);
    LIST_FOREACH (told, told_to_peer(peer), in_peer) {
        if (told->is_due && sent < room) {
            told->is_due = false;
            tell_now(peer, told->key.address);
            sent++;
        }
    }
    return sent;
}

static struct peer *first_due(const struct queue *queue, uint64_t now)
{
    return !TAILQ_EMPTY(queue) && TAILQ_FIRST(queue)->due <= now ? TAILQ_FIRST(queue)->peer : NULL;
}

static int on_tick(sd_event_source *source, uint64_t time, void *unused)
{
    const uint64_t now = rte_rdtsc();
    unsigned left = MESSAGES_PER_TICK;

    for (struct peer *peer; (peer = first_due(&to_repeat, now));) {
        struct host *host = &hosts[peer_slot(peer)];

        leave(&to_repeat, &host->to_repeat);
        schedule_everything(peer);
        if (--host->repeats_left > 0)
            enter(&to_repeat, &host->to_repeat, peer, REPEAT_AFTER_MS);
    }
    for (struct peer *peer; (peer = first_due(&to_tell, now));) {
        const unsigned room = RTE_MIN(left, inbox_spare_room(peer_link(peer)->poller));
        const unsigned sent = peer->settings ? tell_what_is_due(peer, room) : 0;

        if (sent == room)
            break;
        left -= sent;
        leave(&to_tell, &hosts[peer_slot(peer)].to_tell);
    }
    if (!TAILQ_EMPTY(&to_tell) || !TAILQ_EMPTY(&to_repeat))
        run_soon();
    return 0;
}

void telling_forget_peer(const struct peer *peer)
{
    struct host *host = &hosts[peer_slot(peer)];

    leave(&to_tell, &host->to_tell);
    leave(&to_repeat, &host->to_repeat);
    *host = (struct host){0};
    told_forget_peer(peer);
}

int telling_init(sd_event *loop)
{
    if (sd_event_add_time(loop, &timer, CLOCK_MONOTONIC, 0, TICK_MICROSECONDS / 4, on_tick, NULL) < 0)
        return FAIL("cannot make a timer");
    return told_init();
}

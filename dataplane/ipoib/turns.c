#include "ipoib/turns.h"

#include "ipoib/datagram.h"
#include "tables/routes.h"

enum {
    CONTEST_MAX = 16, /* On any further port of a worker, the adapter alone decides. */
    SLACK_BYTES = 1 << 20,
    LEAD_MAX_BYTES = 256 << 20, /* This is more than a tenant can have in flight. */
    SENDS_PER_TURN = BURST_MAX,
    STALL_MS = 1000, /* After this long without a completion, a queue is waiting for a dead host. */
};

struct tenant {
    uint64_t served, progress_at;
    unsigned waiting_queues;
    uint32_t turn_start;
    struct send_queue *in_turn;
};

struct contest {
    const struct adapter_queues *adapter;
    unsigned port, waiting_queues; /* An entry without waiting queues is unused. */
    /* This is what the least served of the waiting tenants had when one of them last made progress. */
    uint64_t least_served, reviewed_at;
    struct tenant tenants[VRF_MAX];
};

_Thread_local unsigned contested_ports;
static _Thread_local struct contest contests[CONTEST_MAX];

static bool is_recent(uint64_t time)
{
    return worker_now - time < milliseconds(STALL_MS);
}

static struct tenant *tenant_of(struct contest *contest, const struct send_queue *queue)
{
    return &contest->tenants[queue->link->vrf->number];
}

static struct contest *find_contest(const struct send_queue *queue, bool may_begin)
{
    const struct datagram_port *port = queue->link->fabric->ports[queue->tally / LINK_MAX];
    struct contest *unused = NULL;

    for (struct contest *contest = contests; port && contest < contests + CONTEST_MAX; contest++) {
        if (contest->waiting_queues == 0)
            unused = unused ?: contest;
        else if (contest->adapter == queue->adapter && contest->port == port->number)
            return contest;
    }
    if (!may_begin || !unused)
        return NULL;
    *unused = (struct contest){.adapter = queue->adapter, .port = port->number};
    return unused;
}

static void begin_waiting(struct send_queue *queue, struct contest *contest)
{
    queue->contest = 1 + (contest - contests);
    tenant_of(contest, queue)->waiting_queues++;
    contested_ports += contest->waiting_queues++ == 0;
}

static void end_waiting(struct send_queue *queue)
{
    struct contest *contest = &contests[queue->contest - 1];

    queue->contest = 0;
    tenant_of(contest, queue)->waiting_queues--;
    contested_ports -= --contest->waiting_queues == 0;
}

static void review(struct contest *contest)
{
    uint64_t least = UINT64_MAX;

    for (const struct tenant *tenant = contest->tenants; tenant < contest->tenants + VRF_MAX; tenant++)
        if (tenant->waiting_queues > 0 && tenant->served < least && is_recent(tenant->progress_at))
            least = tenant->served;
    contest->least_served = RTE_MAX(contest->least_served, least);
    contest->reviewed_at = worker_now;
}

/* A queue counts as waiting only from a completion on, so one whose host is dead holds nobody back. */
void turns_note_completion(struct send_queue *queue, uint32_t bytes)
{
    queue->was_refused &= (int32_t)(queue->refused_at - queue->completed) >= 0;
    if (queue->contest && !queue->was_refused)
        end_waiting(queue);

    struct contest *contest = find_contest(queue, queue->was_refused);
    if (!contest)
        return;
    if (queue->was_refused && !queue->contest)
        begin_waiting(queue, contest);

    /* A tenant cannot save up the share that it has left to others. */
    struct tenant *tenant = tenant_of(contest, queue);
    tenant->served = RTE_MAX(tenant->served, contest->least_served) + bytes;
    tenant->served = RTE_MIN(tenant->served, contest->least_served + LEAD_MAX_BYTES);
    /* A queue that has fallen idle still counts as waiting, and the tenant's other traffic must not renew
     * that. */
    if (!queue->contest)
        return;
    tenant->progress_at = worker_now;
    if (contest->reviewed_at != worker_now)
        review(contest);
}

void turns_forget(struct send_queue *queue)
{
    if (queue->contest)
        end_waiting(queue);
    queue->was_refused = false;
    for (struct contest *contest = contests; contest < contests + CONTEST_MAX; contest++)
        if (contest->waiting_queues > 0 && tenant_of(contest, queue)->in_turn == queue)
            tenant_of(contest, queue)->in_turn = NULL;
}

bool turns_take(struct send_queue *queue)
{
    struct contest *contest = find_contest(queue, false);
    struct tenant *tenant = contest ? tenant_of(contest, queue) : NULL;

    if (!tenant || tenant->served <= contest->least_served + SLACK_BYTES || !is_recent(contest->reviewed_at))
        return true;

    const struct send_queue *earlier = tenant->in_turn;
    if (earlier && send_queue_in_flight(earlier) > 0 && is_recent(earlier->last_used))
        return earlier == queue && queue->staged - tenant->turn_start < SENDS_PER_TURN;
    tenant->in_turn = queue;
    tenant->turn_start = queue->staged;
    send_queue_note_use(queue);
    return true;
}

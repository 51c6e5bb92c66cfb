#include "ip/hold.h"

#include <sys/queue.h>

#include <rte_malloc.h>

#include "base/clock.h"
#include "base/failure.h"
#include "base/quota.h"
#include "capture/capture.h"
#include "ip/adjacency.h"
#include "ip/icmp.h"
#include "packet/packet_list.h"
#include "packet/punt_queue.h"
#include "tables/routes.h"

enum {
    HOLD_MAX = 2048,
    PACKETS_PER_HOLD = 1024,
    BYTES_PER_HOLD = 4 << 20,
    PACKETS_IN_ALL = 4096,
    PACKETS_BEFORE_PATHS = 1536,
    PACKETS_PER_TURN = 16, /* Holds that share a send queue take turns of this size. */
    AGE_MAX_MS = 5000,     /* This is longer than Linux takes to give up on a neighbour. */
    ASK_AGAIN_MS = 1000,
};

struct hold {
    struct index_entry key; /* This is a peer's own key, or an address and the link's number. */
    const struct link *link;
    struct peer *peer;
    TAILQ_ENTRY(hold) in_list;
    struct packet_list packets;
    unsigned count, bytes;
    enum wait wait;
    bool is_being_released; /* A release may set off that of another hold, but not its own. */
    uint64_t ask_at;
};

TAILQ_HEAD(hold_list, hold);

struct usage {
    unsigned holds, packets, tails, unresolved_holds, unresolved_packets;
};

static _Thread_local struct {
    struct hold *all;
    struct hold_list unused, for_queues, for_answers;
    struct index by_key;
    struct usage total, by_vrf[VRF_MAX];
    void (*resume)(struct rte_mbuf *packet);
    struct hold *releasing;
    bool was_put_back;
} holds;

static const enum drop_reason failures[] = {
    [WAIT_NEIGHBOUR] = DROP_neighbour_failed,
    [WAIT_GROUP] = DROP_no_group,
    [WAIT_PATH] = DROP_no_path,
    [WAIT_CONNECTION] = DROP_no_connection,
    [WAIT_QUEUE] = DROP_ib_queue_full,
    [WAIT_OFFLOAD] = DROP_hold_full,
};

static const char *const awaited[] = {
    [WAIT_NEIGHBOUR] = "the next hop's address and path",
    [WAIT_GROUP] = "the join of its group",
    [WAIT_PATH] = "a path from the subnet manager",
    [WAIT_CONNECTION] = "a connection",
    [WAIT_QUEUE] = "room in the send queue",
    [WAIT_OFFLOAD] = "the packets of its flow that Linux still has",
};

int holds_init(void (*resume)(struct rte_mbuf *packet))
{
    holds.resume = resume;
    holds.all = rte_calloc("holds", HOLD_MAX, sizeof(struct hold), 0);
    if (!holds.all)
        return FAIL("no hugepage memory is left");
    TAILQ_INIT(&holds.unused);
    TAILQ_INIT(&holds.for_queues);
    TAILQ_INIT(&holds.for_answers);
    for (unsigned i = 0; i < HOLD_MAX; i++)
        TAILQ_INSERT_TAIL(&holds.unused, &holds.all[i], in_list);
    return index_init(&holds.by_key, HOLD_MAX);
}

static struct hold_list *list_for(enum wait wait)
{
    if (wait == WAIT_NONE)
        return &holds.unused;
    return wait == WAIT_QUEUE ? &holds.for_queues : &holds.for_answers;
}

static void set_wait(struct hold *hold, enum wait wait)
{
    if (wait == hold->wait)
        return;
    TAILQ_REMOVE(list_for(hold->wait), hold, in_list);
    TAILQ_INSERT_HEAD(list_for(wait), hold, in_list);
    hold->wait = wait;
    hold->ask_at = 0;
}

static void ask(struct hold *hold)
{
    static const enum notice_type types[] = {[WAIT_NEIGHBOUR] = NOTICE_NEIGHBOUR_WANTED,
                                             [WAIT_GROUP] = NOTICE_GROUP_WANTED,
                                             [WAIT_PATH] = NOTICE_PATH_WANTED,
                                             [WAIT_CONNECTION] = NOTICE_CONNECTION_WANTED};

    if (hold->wait == WAIT_QUEUE || hold->wait == WAIT_OFFLOAD || worker_now < hold->ask_at)
        return;

    struct notice notice = {.type = types[hold->wait],
                            .link = hold->link->number,
                            .vrf = hold->link->vrf->number,
                            .address = hold->key.address};
    if (hold->peer)
        notice.mac = hold->peer->mac;
    punt_queue_notify(notice);
    hold->ask_at = worker_now + milliseconds(ASK_AGAIN_MS);
}

static struct hold *find(const struct link *link, union address address)
{
    return (struct hold *)index_find(&holds.by_key, link->number, address);
}

static struct hold *find_peer(const struct peer *peer)
{
    return peer_has_held_packets(peer)
               ? (struct hold *)index_find(&holds.by_key, peer->key.scope, peer->key.address)
               : NULL;
}

/* A hold counts toward the VRF of the link that it waits to send on. */
static struct usage *usage_of(const struct link *link)
{
    return &holds.by_vrf[link->vrf->number];
}

static void add_to(struct usage *usage, struct usage change)
{
    usage->holds += change.holds;
    usage->packets += change.packets;
    usage->tails += change.tails;
    usage->unresolved_holds += change.unresolved_holds;
    usage->unresolved_packets += change.unresolved_packets;
}

static void add_usage(const struct hold *hold, struct usage change)
{
    add_to(&holds.total, change);
    add_to(usage_of(hold->link), change);
}

/* `change` is 1 as the hold opens, and -1 as it closes. */
static void account_for_hold(const struct hold *hold, int change)
{
    add_usage(hold, (struct usage){.holds = change, .unresolved_holds = hold->peer ? 0 : change});
}

/* Unresolved addresses get at most half of each limit, so that a scan cannot starve known peers. */
static bool has_room_in_all(const struct hold *hold, const struct rte_mbuf *packet)
{
    const struct usage *all = &holds.total, *own = usage_of(hold->link);

    /* Connections need tail buffers to receive, so most of those must stay free. */
    if (packet->nb_segs > 1 && !queue_has_room(pools.tails_per_worker / 4, all->tails, own->tails))
        return false;
    return queue_has_room(PACKETS_IN_ALL, all->packets, own->packets) &&
           (hold->peer ||
            queue_has_room(PACKETS_IN_ALL / 2, all->unresolved_packets, own->unresolved_packets));
}

static struct hold *open_hold(const struct link *link, union address address, struct peer *peer)
{
    const struct usage *all = &holds.total, *own = usage_of(link);
    struct hold *hold = TAILQ_FIRST(&holds.unused);

    if (!queue_has_room(HOLD_MAX, all->holds, own->holds) ||
        !(peer || queue_has_room(HOLD_MAX / 2, all->unresolved_holds, own->unresolved_holds)))
        return NULL;
    hold->key.scope = peer ? peer->key.scope : link->number;
    hold->key.address = address;
    hold->link = link;
    hold->peer = peer;
    index_insert(&holds.by_key, &hold->key);
    if (peer) {
        peer->holding |= this_worker_bit();
        /* Later packets must queue behind the held ones, which the fast path does not check. */
        adjacencies_forget(&peer->mac);
    }
    account_for_hold(hold, 1);
    return hold;
}

static void close_if_empty(struct hold *hold)
{
    if (hold->count > 0)
        return;
    if (hold->peer)
        hold->peer->holding &= ~this_worker_bit();
    account_for_hold(hold, -1);
    index_remove(&holds.by_key, &hold->key);
    set_wait(hold, WAIT_NONE);
}

/*
 * When a port fails, all traffic for its hosts waits for new paths. That must leave room for the hosts of the
 * other ports, and for ARP and ND.
 */
static bool is_crowding_out(const struct hold *hold, const struct rte_mbuf *packet, enum wait wait)
{
    const struct usage *all = &holds.total, *own = usage_of(hold->link);

    return wait == WAIT_PATH && !(packet->port & (PACKET_WAS_HELD | PACKET_FROM_TWIN)) &&
           !queue_has_room(PACKETS_BEFORE_PATHS, all->packets - all->unresolved_packets,
                           own->packets - own->unresolved_packets);
}

static bool has_room(const struct hold *hold, const struct rte_mbuf *packet)
{
    return hold->count < PACKETS_PER_HOLD && hold->bytes + packet->pkt_len <= BYTES_PER_HOLD &&
           has_room_in_all(hold, packet);
}

/* `change` is 1 as the packet enters the hold, and -1 as it leaves. */
static void account(struct hold *hold, const struct rte_mbuf *packet, int change)
{
    hold->count += change;
    hold->bytes += change * packet->pkt_len;
    add_usage(hold, (struct usage){.packets = change,
                                   .tails = change * (packet->nb_segs - 1),
                                   .unresolved_packets = hold->peer ? 0 : change});
}

static void add(struct hold *hold, struct rte_mbuf *packet, enum wait wait)
{
    if (!hold || !has_room(hold, packet) || is_crowding_out(hold, packet, wait)) {
        drop(packet, DROP_hold_full);
        if (hold && !hold->is_being_released)
            close_if_empty(hold);
        return;
    }
    /* The trace shows the wait once, and not again for each failed retry. */
    if (hold != holds.releasing || wait != hold->wait)
        TRACE(packet, "hold waits for %s", awaited[wait]);
    if (!(packet->port & PACKET_WAS_HELD)) {
        packet->port |= PACKET_WAS_HELD;
        packet_private(packet)->held_since = worker_now;
        count(EVENT_held);
    }
    if (hold == holds.releasing) {
        packet_list_prepend(&hold->packets, packet);
        holds.was_put_back = true;
    } else {
        packet_list_append(&hold->packets, packet);
    }
    account(hold, packet, 1);
    set_wait(hold, wait);
    ask(hold);
}

static struct rte_mbuf *take(struct hold *hold)
{
    struct rte_mbuf *packet = packet_list_take(&hold->packets);

    account(hold, packet, -1);
    return packet;
}

void hold_for_address(struct rte_mbuf *packet, const struct link *link, union address address, enum wait wait)
{
    add(find(link, address) ?: open_hold(link, address, NULL), packet, wait);
}

void hold_for_peer(struct rte_mbuf *packet, struct peer *peer, enum wait wait)
{
    add(find_peer(peer) ?: open_hold(peer_link(peer), peer->key.address, peer), packet, wait);
}

static enum wait wait_behind(const struct hold *hold)
{
    return hold && hold != holds.releasing ? hold->wait : WAIT_NONE;
}

enum wait hold_ahead(const struct peer *peer)
{
    return wait_behind(find_peer(peer));
}

enum wait hold_ahead_of_group(const struct link *link, union address mgid)
{
    return holds.total.unresolved_holds > 0 ? wait_behind(find(link, mgid)) : WAIT_NONE;
}

/* Retries up to `most` packets. Returns true if it stopped only at that limit, so that more could leave. */
static bool release(struct hold *hold, unsigned most)
{
    struct hold *outer = holds.releasing;
    unsigned before = hold->count;

    if (hold->is_being_released)
        return false;
    hold->is_being_released = true;
    holds.releasing = hold;
    for (unsigned i = 0; i < most && hold->count > 0 && !holds.was_put_back; i++)
        holds.resume(take(hold));

    bool could_go_on = hold->count > 0 && !holds.was_put_back;
    holds.was_put_back = false;
    holds.releasing = outer;
    hold->is_being_released = false;
    /* A hold that has sent something goes last in the next pass. release_list() starts from the tail. */
    if (hold->count < before) {
        TAILQ_REMOVE(list_for(hold->wait), hold, in_list);
        TAILQ_INSERT_HEAD(list_for(hold->wait), hold, in_list);
    }
    close_if_empty(hold);
    return could_go_on;
}

void hold_release_address(const struct link *link, union address address)
{
    struct hold *hold = find(link, address);

    if (hold)
        release(hold, PACKETS_PER_HOLD);
}

void hold_release_peer(const struct peer *peer)
{
    struct hold *hold = find_peer(peer);

    if (hold)
        release(hold, PACKETS_PER_HOLD);
}

static void refuse(struct rte_mbuf *packet, enum drop_reason reason)
{
    /* A packet from Linux gets no ICMP error. It may be ARP, and Linux notices the silence by itself. */
    if (packet->port & PACKET_FROM_TWIN)
        drop(packet, reason);
    else
        icmp_refuse(packet, reason);
}

static void fail(struct hold *hold, enum drop_reason reason)
{
    while (hold->count > 0)
        refuse(take(hold), reason);
    close_if_empty(hold);
}

void hold_fail_address(const struct link *link, union address address)
{
    struct hold *hold = find(link, address);

    if (hold)
        fail(hold, failures[hold->wait]);
}

void hold_fail_peer(struct peer *peer, enum drop_reason reason)
{
    struct hold *hold = find_peer(peer);

    if (hold)
        fail(hold, reason);
}

static void drop_packets_from(struct hold *hold, const struct link *link)
{
    struct packet_list kept = {0};
    struct rte_mbuf *packet;

    while ((packet = packet_list_take(&hold->packets))) {
        if (packet_link(packet) != link) {
            packet_list_append(&kept, packet);
            continue;
        }
        account(hold, packet, -1);
        drop(packet, DROP_link_down);
    }
    hold->packets = kept;
    close_if_empty(hold);
}

void holds_fail_link(const struct link *link)
{
    for (struct hold *hold = holds.all; hold < holds.all + HOLD_MAX; hold++) {
        if (hold->wait == WAIT_NONE)
            continue;
        if (hold->link == link)
            fail(hold, DROP_link_down);
        else
            drop_packets_from(hold, link);
    }
}

static void expire(struct hold *hold)
{
    while (hold->count > 0 &&
           worker_now > packet_private(hold->packets.first)->held_since + milliseconds(AGE_MAX_MS))
        refuse(take(hold), failures[hold->wait]);
}

/*
 * Releasing one hold can open, move or close others, so this copies the list first. Returns whether any hold
 * could send more.
 */
static bool release_list(struct hold_list *list, unsigned most)
{
    uint16_t numbers[HOLD_MAX];
    bool could_go_on = false;
    unsigned count = 0;
    struct hold *hold;

    TAILQ_FOREACH (hold, list, in_list)
        numbers[count++] = hold - holds.all;
    while (count > 0) {
        hold = &holds.all[numbers[--count]];
        if (hold->wait != WAIT_NONE) {
            expire(hold);
            could_go_on |= release(hold, most);
        }
    }
    return could_go_on;
}

void holds_release_queued(void)
{
    while (release_list(&holds.for_queues, PACKETS_PER_TURN))
        ;
}

void holds_release_all(void)
{
    release_list(&holds.for_answers, PACKETS_PER_HOLD);
    holds_release_queued();
}

unsigned holds_packet_count(void)
{
    return holds.total.packets;
}

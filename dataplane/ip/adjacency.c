#include "ip/adjacency.h"

#include <rte_malloc.h>

#include "base/failure.h"

_Thread_local struct shortcuts *shortcuts;

int shortcuts_init(void)
{
    shortcuts = rte_zmalloc("shortcuts", sizeof(*shortcuts), 0);
    return shortcuts ? 0 : FAIL("no hugepage memory is left");
}

/* Returns false if the peer's packets cannot simply be sent at present. */
static bool lead_to_peer(struct shortcut *shortcut, const struct link *link, const struct peer *peer)
{
    if (peer_is_elsewhere(peer)) {
        shortcut->kind = SHORTCUT_OTHER_WORKER;
        shortcut->worker = peer->worker;
        shortcut->mtu = UINT16_MAX;
        return true;
    }
    shortcut->kind = SHORTCUT_INFINIBAND;
    shortcut->infiniband.target = peer_target(peer, link);
    shortcut->infiniband.peer = peer;
    if (!peer->connection)
        shortcut->mtu = RTE_MIN(shortcut->mtu, peer->datagram_mtu);
    return peer_choose_queue(peer, link, shortcut->mtu, &shortcut->infiniband.queue) == WAIT_NONE;
}

void shortcut_remember(const struct next_hop *hop, union address destination, const struct exit *exit,
                       uint32_t generation)
{
    const unsigned number = hop - next_hops;
    struct shortcut *place =
        next_hop_is_on_link(hop) ? shortcut_by_destination(number, destination) : &shortcuts->by_hop[number];

    /* SYNs, and segments to cut or merge, come here although their way is known. */
    if (place->generation == generation && place->hop == number &&
        address_equal(place->destination, destination) && place->kind != SHORTCUT_BY_DESTINATION)
        return;

    struct shortcut shortcut = {.destination = destination,
                                .generation = generation,
                                .hop = number,
                                .mtu = exit->end.mtu,
                                .bridged_from = link_siblings(exit->link)};

    if (!exit->end.peer) {
        shortcut.kind = SHORTCUT_ETHERNET;
        shortcut.ethernet.link = exit->link;
        shortcut.ethernet.queue = ethernet_own_queue(exit->link);
        shortcut.ethernet.macs[0] = exit->mac;
        shortcut.ethernet.macs[1] = exit->link->mac;
    } else if (!lead_to_peer(&shortcut, exit->link, exit->end.peer)) {
        return;
    }
    if (next_hop_is_on_link(hop))
        shortcuts->by_hop[number].kind = SHORTCUT_BY_DESTINATION;
    *place = shortcut;
}

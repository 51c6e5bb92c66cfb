#include "ip/adjacency.h"

#include <rte_malloc.h>

#include "base/failure.h"

_Thread_local struct adjacencies *adjacencies;

int adjacencies_init(void)
{
    adjacencies = rte_zmalloc("adjacencies", sizeof(*adjacencies), 0);
    return adjacencies ? 0 : FAIL("no hugepage memory is left");
}

/* Returns false if the peer's packets would have to wait at present, so that nothing can be cached. */
static bool lead_to_peer(struct adjacency *adjacency, const struct link *link, const struct peer *peer)
{
    if (peer_is_elsewhere(peer)) {
        adjacency->kind = ADJACENCY_OTHER_WORKER;
        adjacency->worker = peer->worker;
        adjacency->mtu = UINT16_MAX;
        return true;
    }
    adjacency->kind = ADJACENCY_INFINIBAND;
    adjacency->infiniband.target = peer_target(peer, link);
    adjacency->infiniband.peer = peer;
    if (!peer->connection)
        adjacency->mtu = RTE_MIN(adjacency->mtu, peer->datagram_mtu);
    return peer_choose_queue(peer, link, adjacency->mtu, &adjacency->infiniband.queue) == WAIT_NONE;
}

void adjacency_remember(const struct next_hop *hop, union address destination, const struct egress *egress,
                        uint32_t generation)
{
    const unsigned number = hop - next_hops;
    struct adjacency *place = next_hop_is_on_link(hop) ? adjacency_by_destination(number, destination)
                                                       : &adjacencies->by_hop[number];

    /* The adjacency may already be current, since SYNs and segments to cut or merge come here anyway. */
    if (place->generation == generation && place->hop == number &&
        address_equal(place->destination, destination) && place->kind != ADJACENCY_BY_DESTINATION)
        return;

    struct adjacency adjacency = {.destination = destination,
                                  .generation = generation,
                                  .hop = number,
                                  .mtu = egress->endpoint.mtu,
                                  .bridged_from = link_siblings(egress->link)};

    if (!egress->endpoint.peer) {
        adjacency.kind = ADJACENCY_ETHERNET;
        adjacency.ethernet.link = egress->link;
        adjacency.ethernet.queue = ethernet_own_queue(egress->link);
        adjacency.ethernet.macs[0] = egress->mac;
        adjacency.ethernet.macs[1] = egress->link->mac;
    } else if (!lead_to_peer(&adjacency, egress->link, egress->endpoint.peer)) {
        return;
    }
    if (next_hop_is_on_link(hop))
        adjacencies->by_hop[number].kind = ADJACENCY_BY_DESTINATION;
    *place = adjacency;
}

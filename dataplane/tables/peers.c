#include "tables/peers.h"

#include <stdlib.h>

#include <rte_malloc.h>
#include <rte_random.h>

#include "base/quota.h"
#include "tables/routes.h"

struct index peers;

static _Atomic(struct peer *) slots[PEER_MAX];
static unsigned last_slot, by_vrf[VRF_MAX];

int peers_init(void)
{
    return index_init(&peers, PEER_MAX);
}

static _Atomic(struct peer *) *slot_of(const struct rte_ether_addr *mac)
{
    return &slots[(mac->addr_bytes[4] << 8 | mac->addr_bytes[5]) % PEER_MAX];
}

/*
 * The MAC ends in the peer's slot. Its middle is random, so that an old MAC which Linux still remembers does
 * not name the slot's next peer.
 */
static struct rte_ether_addr make_up_mac(unsigned slot)
{
    uint64_t random = rte_rand();

    return (struct rte_ether_addr){{0x06, random >> 16, random >> 8, random, slot >> 8, slot}};
}

struct peer *peer_by_mac(const struct rte_ether_addr *mac)
{
    struct peer *peer = *slot_of(mac);

    return peer && rte_is_same_ether_addr(&peer->mac, mac) ? peer : NULL;
}

struct peer *peer_find(const struct link *link, union address gid, uint32_t qpn)
{
    return (struct peer *)index_find(&peers, (uint64_t)qpn * LINK_MAX + link->number, gid);
}

struct peer *peer_add(const struct link *link, union address gid, uint32_t qpn)
{
    const bool has_room = table_has_room(PEER_MAX, peers.count, by_vrf[link->vrf->number]);
    struct peer *peer = has_room ? rte_zmalloc("peer", sizeof(*peer), 0) : NULL;

    if (!peer)
        return NULL;
    do
        last_slot = (last_slot + 1) % PEER_MAX;
    while (slots[last_slot]);
    peer->key.address = gid;
    peer->key.scope = (uint64_t)qpn * LINK_MAX + link->number;
    peer->mac = make_up_mac(last_slot);
    peer->worker = ANY_WORKER;
    index_insert(&peers, &peer->key);
    slots[last_slot] = peer;
    by_vrf[link->vrf->number]++;
    return peer;
}

void peer_unlist(struct peer *peer)
{
    *slot_of(&peer->mac) = NULL;
    index_remove(&peers, &peer->key);
    by_vrf[peer_link(peer)->vrf->number]--;
    peer_set_saved_state(peer, NULL);
}

void peer_set_saved_state(struct peer *peer, const char *saved_state)
{
    free(peer->saved_state);
    peer->saved_state = saved_state ? strdup(saved_state) : NULL;
}

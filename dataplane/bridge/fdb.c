#include "bridge/fdb.h"

#include <rte_hash_crc.h>

#include "tables/neighbours.h"

enum { SIGHTING_MAX = 65536 };
enum key_kind { BY_ADDRESS, BY_PROBE, BY_MAC };

static struct sighting {
    union address key;
    enum key_kind kind;
    struct place place;
} sightings[SIGHTING_MAX];

static struct sighting *slot_for(const struct link *bridge, enum key_kind kind, union address key)
{
    return &sightings[rte_hash_crc(&key, sizeof(key), bridge->number << 2 | kind) % SIGHTING_MAX];
}

static void note(enum key_kind kind, union address key, struct place place)
{
    *slot_for(place.member->bridge, kind, key) = (struct sighting){key, kind, place};
}

static struct place recall(const struct link *bridge, enum key_kind kind, union address key)
{
    const struct sighting *sighting = slot_for(bridge, kind, key);
    bool is_known = sighting->place.member && bridge->members & link_bit(sighting->place.member) &&
                    sighting->kind == kind && address_equal(sighting->key, key);

    return is_known ? sighting->place : (struct place){0};
}

static union address key_for(const struct rte_ether_addr *mac)
{
    union address key = NO_ADDRESS;

    memcpy(key.bytes, mac, sizeof(*mac));
    return key;
}

void sighting_note(union address address, struct place place)
{
    note(BY_ADDRESS, address, place);
    if (place.member->kind == LINK_ETHERNET)
        note(BY_MAC, key_for(&place.mac), place);
}

struct place place_of_address(const struct link *bridge, union address address)
{
    struct place place = recall(bridge, BY_ADDRESS, address);
    const struct neighbour *neighbour = neighbour_find(bridge, address);

    return place.member || !neighbour ? place : (struct place){neighbour_link(neighbour), neighbour->mac};
}

void sighting_note_probe(union address target, struct place place)
{
    note(BY_PROBE, target, place);
}

struct place place_of_prober(const struct link *bridge, union address target)
{
    return recall(bridge, BY_PROBE, target);
}

const struct link *member_with_mac(const struct link *bridge, const struct rte_ether_addr *mac)
{
    const struct peer *peer = peer_by_mac(mac);

    if (peer)
        return peer_link(peer)->bridge == bridge ? peer_link(peer) : NULL;
    return recall(bridge, BY_MAC, key_for(mac)).member;
}

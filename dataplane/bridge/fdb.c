#include "bridge/fdb.h"

#include <rte_hash_crc.h>

#include "tables/neighbours.h"

enum { FDB_SIZE = 65536 };
enum key_kind { BY_ADDRESS, BY_PROBE, BY_MAC };

static struct entry {
    union address key;
    enum key_kind kind;
    struct fdb_location location;
} fdb[FDB_SIZE];

static struct entry *slot_for(const struct link *bridge, enum key_kind kind, union address key)
{
    return &fdb[rte_hash_crc(&key, sizeof(key), bridge->number << 2 | kind) % FDB_SIZE];
}

static void learn(enum key_kind kind, union address key, struct fdb_location location)
{
    *slot_for(location.member->bridge, kind, key) = (struct entry){key, kind, location};
}

static struct fdb_location look_up(const struct link *bridge, enum key_kind kind, union address key)
{
    const struct entry *entry = slot_for(bridge, kind, key);
    bool is_known = entry->location.member && entry->location.member->bridge == bridge &&
                    bridge->members & member_bit(entry->location.member) && entry->kind == kind &&
                    address_equal(entry->key, key);

    return is_known ? entry->location : (struct fdb_location){0};
}

static union address key_for(const struct rte_ether_addr *mac)
{
    union address key = NO_ADDRESS;

    memcpy(key.bytes, mac, sizeof(*mac));
    return key;
}

void fdb_learn(union address address, struct fdb_location location)
{
    learn(BY_ADDRESS, address, location);
    if (location.member->kind == LINK_ETHERNET)
        learn(BY_MAC, key_for(&location.mac), location);
}

struct fdb_location fdb_find_address(const struct link *bridge, union address address)
{
    struct fdb_location location = look_up(bridge, BY_ADDRESS, address);
    const struct neighbour *neighbour = neighbour_find(bridge, address);

    return location.member || !neighbour ? location
                                         : (struct fdb_location){neighbour_link(neighbour), neighbour->mac};
}

void fdb_learn_probe(union address target, struct fdb_location location)
{
    learn(BY_PROBE, target, location);
}

struct fdb_location fdb_find_prober(const struct link *bridge, union address target)
{
    return look_up(bridge, BY_PROBE, target);
}

const struct link *fdb_member_with_mac(const struct link *bridge, const struct rte_ether_addr *mac)
{
    const struct peer *peer = peer_by_mac(mac);

    if (peer)
        return peer_link(peer)->bridge == bridge ? peer_link(peer) : NULL;
    return look_up(bridge, BY_MAC, key_for(mac)).member;
}

#include "capture/talkers.h"

#include <rte_jhash.h>
#include <rte_random.h>

#include "base/clock.h"
#include "packet/headers.h"
#include "tables/routes.h"

enum { WATCH_MS = 15000 };

_Thread_local uint64_t talkers_wanted_until;

static struct talker tables[WORKER_MAX][2][TALKER_SLOTS];
static _Thread_local unsigned side;

/* Other hosts that hash to a slot reduce its owner's lead, so the busiest one ends up owning it. */
static struct talker *slot_for(unsigned vrf, union address address, int64_t bytes)
{
    struct talker *slot = &tables[this_worker][side][rte_jhash_32b(address.words, 4, vrf) % TALKER_SLOTS];

    if (slot->vrf != vrf || !address_equal(slot->address, address)) {
        slot->lead -= bytes;
        if (slot->lead > 0)
            return NULL;
        *slot = (struct talker){.address = address, .vrf = vrf};
    }
    slot->lead += bytes;
    return slot;
}

void talkers_sample(const struct burst *burst)
{
    unsigned place = rte_rand_max(burst->count);
    struct rte_mbuf *packet = burst_packet(burst, place);
    const void *ip = packet_data(packet);
    int64_t bytes = (int64_t)packet->pkt_len * burst->count;

    if (!ethertype_is_ip(burst->metadata[place].type) || packet->data_len < IPV4_HEADER ||
        (ip_is_ipv6(ip) && packet->data_len < IPV6_HEADER))
        return;

    const unsigned vrf = packet_link(packet)->vrf->number;
    struct talker *talker = slot_for(vrf, ip_source(ip), bytes);
    if (talker) {
        talker->sent_bytes += bytes;
        talker->packets += burst->count;
    }
    talker = slot_for(vrf, ip_destination(ip), bytes);
    if (talker) {
        talker->received_bytes += bytes;
        talker->packets += burst->count;
    }
}

struct talker *talkers_hand_over(void)
{
    talkers_wanted_until = worker_now + milliseconds(WATCH_MS);
    side ^= 1;
    return tables[this_worker][side ^ 1];
}

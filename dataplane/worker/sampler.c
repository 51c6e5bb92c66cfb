#include "worker/sampler.h"

#include <rte_hash_crc.h>
#include <rte_random.h>

#include "ip/egress.h"
#include "packet/punt_queue.h"

enum { INTERVAL_MS = 4, REPORTED_SLOTS = 1024, REPORT_AGAIN_MS = 10000 };

_Thread_local struct sampler sampler;

/* Returns whether this has not been reported lately. */
static bool is_news(const struct notice *notice)
{
    static _Thread_local uint32_t reported[REPORTED_SLOTS];
    const uint32_t period = worker_now / milliseconds(REPORT_AGAIN_MS);
    const uint32_t hash = rte_hash_crc(&notice->address, sizeof(notice->address),
                                       rte_hash_crc(&notice->mac, sizeof(notice->mac), period));
    const bool is_known = reported[hash % REPORTED_SLOTS] == hash;

    reported[hash % REPORTED_SLOTS] = hash;
    return !is_known;
}

static bool lies_across(const struct link *link, union address address)
{
    const struct neighbour *neighbour = link->bridge ? neighbour_find(link->bridge, address) : NULL;

    return neighbour && neighbour_link(neighbour) != link;
}

static void examine(struct peer *peer, union address destination, const struct adapter_queues *adapter,
                    const struct datagram_ring *ring)
{
    const struct peer_settings seat = peer_settings(peer);
    const struct link *link = peer_link(peer);
    const bool is_across = lies_across(link, destination);
    /* A packet that is routed does not show which of our addresses its sender has resolved. */
    const bool is_resolved = is_across || route_lookup(link->vrf, destination)->type == ROUTE_LOCAL;
    struct notice notice = {.type = NOTICE_OFF_SEAT,
                            .link = link->number,
                            .vrf = link->vrf->number,
                            .mac = peer->mac,
                            .address = is_resolved ? destination : NO_ADDRESS};

    if (!seat.path)
        return;
    if (adapter == &seat.port->adapter->queues[seat.worker] &&
        (!ring || ring == datagram_own_ring(seat.port)))
        notice.type = NOTICE_SENDS_ACROSS;
    if (notice.type == NOTICE_OFF_SEAT || (is_across && is_news(&notice)))
        punt_queue_notify(notice);
}

void sampler_take(const struct burst *burst, const struct adapter_queues *adapter,
                  const struct datagram_ring *ring)
{
    const unsigned place = rte_rand_max(burst->count);
    const struct rte_mbuf *packet = burst_packet(burst, place);
    const struct link *link = packet_link(packet);
    const uint64_t datagrams = counters.datagrams - sampler.datagrams_at_last;
    const void *ip = packet_data(packet);

    sampler.next_at = worker_now + milliseconds(INTERVAL_MS);
    if (!link_is_spread(link) || packet->port & PACKET_MULTICAST ||
        !ethertype_is_ip(burst->metadata[place].type) ||
        packet->data_len < (ip_is_ipv6(ip) ? IPV6_HEADER : IPV4_HEADER))
        return;

    struct peer *peer = endpoint_at(link, ip_source(ip)).peer;
    if (ring)
        sampler.datagrams_at_last = counters.datagrams;
    if (peer && ring)
        peer->datagrams += datagrams;
    if (peer)
        examine(peer, ip_destination(ip), adapter, ring);
}

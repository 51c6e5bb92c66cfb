#include "capture/sflow.h"

#include <rte_random.h>

#include "base/counters.h"
#include "base/workers.h"
#include "packet/headers.h"
#include "tables/routes.h"

enum { RING_SIZE = 4096, CAPACITY_MIN = 256 };

/* The worker advances `written`, and the main thread `read`. */
static struct __rte_cache_aligned ring {
    _Atomic uint32_t written, read, lost;
    struct sflow_sample samples[RING_SIZE];
} rings[WORKER_MAX];

_Thread_local int64_t sflow_countdown = INT64_MAX;
static _Thread_local uint32_t own_rate;

/* The gaps are random, so that a flow which repeats itself cannot hide between the samples. */
static int64_t next_gap(void)
{
    return 1 + (int64_t)rte_rand_max(2 * own_rate - 1);
}

void sflow_start(uint32_t rate)
{
    own_rate = rate;
    sflow_countdown = rate ? next_gap() : INT64_MAX;
}

unsigned sflow_capacity(void)
{
    return RTE_MAX(RING_SIZE / worker_count, (unsigned)CAPACITY_MIN);
}

static void note_route(struct sflow_sample *sample, const struct rte_mbuf *packet)
{
    const struct link *link = packet_link(packet);
    const void *ip = packet_data(packet);

    if (packet->data_len < IPV4_HEADER || (ip_is_ipv6(ip) && packet->data_len < IPV6_HEADER))
        return;

    const struct next_hop *hop = route_lookup_beyond_throw(link->vrf, ip_destination(ip));
    if (hop->link)
        memcpy(sample->next_link, hop->link->name, IFNAMSIZ);
    /* Under NAT, a packet for our address may be on its way to a host. */
    sample->is_for_gateway = hop->type == ROUTE_LOCAL && !link->punts;
}

static void take(const struct burst *burst, unsigned place)
{
    struct ring *ring = &rings[this_worker];
    const uint32_t written = ring->written;

    if (written - ring->read >= sflow_capacity()) {
        ring->lost++;
        count(EVENT_sflow_samples_lost);
        return;
    }

    const struct rte_mbuf *packet = burst_packet(burst, place);
    const struct link *link = packet_link(packet);
    const rte_be16_t type = burst->metadata[place].type;
    struct sflow_sample *sample = &ring->samples[written % RING_SIZE];

    *sample = (struct sflow_sample){.rate = own_rate,
                                    .length = packet->pkt_len,
                                    .type = rte_be_to_cpu_16(type),
                                    .size = RTE_MIN(packet->data_len, (uint16_t)SFLOW_BYTES)};
    memcpy(sample->link, link->name, IFNAMSIZ);
    memcpy(sample->bytes, packet_data(packet), sample->size);
    if (link->kind == LINK_ETHERNET)
        memcpy(sample->macs, packet_ethernet_header(packet), sizeof(sample->macs));
    if (ethertype_is_ip(type))
        note_route(sample, packet);
    atomic_store_explicit(&ring->written, written + 1, memory_order_release);
    count(EVENT_sflow_samples);
}

__rte_noinline void sflow_take_due(const struct burst *burst)
{
    for (; sflow_countdown <= 0; sflow_countdown += next_gap())
        take(burst, burst->count - 1 + sflow_countdown);
}

unsigned sflow_drain(unsigned worker, struct sflow_sample *samples, uint64_t *lost)
{
    struct ring *ring = &rings[worker];
    const uint32_t first = ring->read, waiting = ring->written - first;

    for (uint32_t i = 0; i < waiting; i++)
        samples[i] = ring->samples[(first + i) % RING_SIZE];
    ring->read = first + waiting;
    *lost += atomic_exchange(&ring->lost, 0);
    return waiting;
}

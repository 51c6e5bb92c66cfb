#include "offload/heavy.h"

#include "base/clock.h"
#include "netfilter/offloads.h"
#include "offload/settings.h"
#include "tables/routes.h"

/* A flow that starts at the threshold rate is found within one window, and one that speeds up within two. */
enum { WINDOW_MS = 40, POSTPONE_MS = 1000, METERS = 16384 };

/*
 * A flow takes over the meter of any other with the same hash. So among very many flows, the heaviest are
 * found first.
 */
static struct meter {
    struct tuple after;
    uint64_t window_start;
    uint32_t packets;
    bool has_fragments;
} meters[METERS];

static struct heavy waiting[HEAVY_MAX];
static unsigned waiting_count;

static struct meter *meter_of(const struct tuple *after)
{
    struct meter *meter = &meters[offload_hash_of(after) % METERS];

    if (!tuple_equal(&meter->after, after))
        *meter = (struct meter){.after = *after};
    return meter;
}

bool heavy_count(const struct rte_mbuf *packet)
{
    struct headers headers;
    struct tuple after;

    if (offload_settings.packets_per_second == 0)
        return false;
    headers_parse(&headers, packet_data(packet), packet->data_len);
    if (!tuple_of(&after, &headers, packet->data_len, packet_link(packet)->vrf->number) ||
        headers_open_or_close(&headers))
        return false;

    struct meter *meter = meter_of(&after);
    uint64_t now = rte_rdtsc();

    /*
     * A flow with fragments is never offloaded. They always go through Linux, so its other packets would
     * overtake them.
     */
    meter->has_fragments |= headers.is_fragment;
    if (meter->has_fragments || now < meter->window_start || waiting_count == HEAVY_MAX)
        return false;
    if (now - meter->window_start > milliseconds(WINDOW_MS)) {
        meter->window_start = now;
        meter->packets = 0;
    }
    if ((uint64_t)++meter->packets * MS_PER_S < (uint64_t)offload_settings.packets_per_second * WINDOW_MS)
        return false;
    meter->window_start = now + milliseconds(WINDOW_MS);
    meter->packets = 0;
    waiting[waiting_count++] = (struct heavy){after, link_or_bridge(packet_link(packet))->number};
    return waiting_count == 1;
}

unsigned heavy_take(struct heavy found[HEAVY_MAX])
{
    unsigned count = waiting_count;

    memcpy(found, waiting, count * sizeof(*found));
    waiting_count = 0;
    return count;
}

void heavy_postpone(const struct tuple *after)
{
    meter_of(after)->window_start = rte_rdtsc() + milliseconds(POSTPONE_MS);
}

void heavy_forget_all(void)
{
    memset(meters, 0, sizeof(meters));
    waiting_count = 0;
}

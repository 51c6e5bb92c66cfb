#include "fit/mss_sessions.h"

#include <rte_hash_crc.h>
#include <rte_malloc.h>
#include <rte_random.h>

#include "base/clock.h"
#include "base/failure.h"

enum { BRIEF_MS = 120 * 1000, ESTABLISHED_MS = 5 * 24 * 3600 * 1000, RENEWAL_MS = 1000, EXPIRY_STEP = 1024 };

/* A flow lies in one of the WAYS places of its set, whose tags fill one cache line. */
enum { PLACES = 2 * FLOW_MAX, WAYS = 32 };
enum { FREE, BEING_WRITTEN, FIRST_TAG };

_Atomic unsigned flow_count;

static _Atomic uint16_t *tags;
static struct flow *flows;
static uint64_t multiplier;

int flows_init(void)
{
    tags = rte_calloc("flows", PLACES, sizeof(*tags), 0);
    flows = rte_calloc("flows", PLACES, sizeof(*flows), 0);
    multiplier = rte_rand() | 1;
    return tags && flows ? 0 : FAIL("no hugepage memory is left");
}

struct search {
    struct flow_key key;
    unsigned first;
    uint16_t tag;
};

static struct search search_for(const struct vrf *vrf, const struct headers *headers,
                                enum flow_direction direction)
{
    uint64_t source = headers->tcp->src_port, destination = headers->tcp->dst_port;
    struct flow_key key =
        direction == TO_PEER
            ? (struct flow_key){headers->source, headers->destination, vrf, source << 16 | destination}
            : (struct flow_key){headers->destination, headers->source, vrf, destination << 16 | source};
    uint64_t hash = rte_hash_crc(&key, sizeof(key), 0) * multiplier;

    return (struct search){key, (hash >> 48) % (PLACES / WAYS) * WAYS,
                           RTE_MAX((uint16_t)(hash >> 32), (uint16_t)FIRST_TAG)};
}

struct flow *flow_find(const struct vrf *vrf, const struct headers *headers, enum flow_direction direction)
{
    struct search search = search_for(vrf, headers, direction);

    /* Pairs with the store in flow_add(), which publishes the key. */
    for (unsigned place = search.first; place < search.first + WAYS; place++)
        if (atomic_load_explicit(&tags[place], memory_order_acquire) == search.tag &&
            memcmp(&flows[place].key, &search.key, sizeof(search.key)) == 0)
            return &flows[place];
    return NULL;
}

struct flow *flow_add(const struct vrf *vrf, const struct headers *headers, enum flow_direction direction)
{
    struct search search = search_for(vrf, headers, direction);

    for (unsigned place = search.first; place < search.first + WAYS && flow_count < FLOW_MAX; place++) {
        if (tags[place] != FREE ||
            !atomic_compare_exchange_strong(&tags[place], &(uint16_t){FREE}, BEING_WRITTEN))
            continue;
        flows[place] = (struct flow){.key = search.key, .expires_at = worker_now + milliseconds(BRIEF_MS)};
        flow_count++;
        atomic_store_explicit(&tags[place], search.tag, memory_order_release);
        return &flows[place];
    }
    return NULL;
}

void flow_remove(struct flow *flow)
{
    uint16_t tag = tags[flow - flows];

    if (tag >= FIRST_TAG && atomic_compare_exchange_strong(&tags[flow - flows], &tag, FREE))
        flow_count--;
}

void flow_note_segment(struct flow *flow, const struct headers *headers, enum flow_direction direction)
{
    uint8_t flags = headers->tcp->tcp_flags;

    if (flags & RTE_TCP_SYN_FLAG)
        flow->is_finished[TO_PEER] = flow->is_finished[FROM_PEER] = false;
    if (flags & RTE_TCP_FIN_FLAG)
        flow->is_finished[direction] = true;

    bool is_brief = flags & (RTE_TCP_SYN_FLAG | RTE_TCP_RST_FLAG) ||
                    (flow->is_finished[TO_PEER] && flow->is_finished[FROM_PEER]);
    uint64_t expires_at = worker_now + milliseconds(is_brief ? BRIEF_MS : ESTABLISHED_MS);
    /* Seldom written, so that the entry stays in both workers' caches. */
    if (llabs((int64_t)(expires_at - flow->expires_at)) > (int64_t)milliseconds(RENEWAL_MS))
        flow->expires_at = expires_at;
}

void flows_expire_some(void)
{
    static unsigned next;

    for (unsigned i = 0; i < EXPIRY_STEP && flows_exist(); i++, next = (next + 1) % PLACES)
        if (tags[next] >= FIRST_TAG && flows[next].expires_at < worker_now)
            flow_remove(&flows[next]);
}

#include "tables/next_hops.h"

#include "base/failure.h"
#include "tables/rcu.h"

struct next_hop next_hops[NEXT_HOP_MAX];

static struct index by_content;
static uint16_t unused[NEXT_HOP_MAX];
static unsigned unused_count;

static void recycle(void *hop)
{
    unused[unused_count++] = (struct next_hop *)hop - next_hops;
}

int next_hops_init(void)
{
    for (unsigned number = NEXT_HOP_MAX - 1; number > NO_NEXT_HOP; number--)
        recycle(&next_hops[number]);
    return index_init(&by_content, NEXT_HOP_MAX);
}

int next_hop_acquire(const struct next_hop *wanted)
{
    uint32_t rest =
        wanted->mtu << 16 | (wanted->link ? wanted->link->number : 0) << 8 | wanted->type << 4 | wanted->mss;
    struct next_hop *hop = (struct next_hop *)index_find(&by_content, rest, wanted->key.address);

    if (!hop) {
        if (unused_count == 0)
            return FAIL("there are %d different next hops already", NEXT_HOP_MAX - 1);
        hop = &next_hops[unused[--unused_count]];
        *hop = *wanted;
        hop->key.scope = rest;
        hop->references = 0;
        index_insert(&by_content, &hop->key);
    }
    hop->references++;
    return (int)(hop - next_hops);
}

void next_hop_release(unsigned number)
{
    struct next_hop *hop = &next_hops[number];

    if (--hop->references == 0) {
        index_remove(&by_content, &hop->key);
        rcu_retire(hop, recycle);
    }
}

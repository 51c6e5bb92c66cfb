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

static int acquire(const struct next_hop *wanted)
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
        hop->links |= hop->link ? link_bit(hop->link) : 0;
        hop->references = 0;
        index_insert(&by_content, &hop->key);
    }
    hop->references++;
    return (int)(hop - next_hops);
}

static void release(struct next_hop *hop)
{
    if (--hop->references == 0) {
        index_remove(&by_content, &hop->key);
        rcu_retire(hop, recycle);
    }
}

static void release_members(union address numbers)
{
    const uint16_t *members = (const uint16_t *)numbers.bytes;

    for (unsigned i = 0; i < MULTIPATH_MAX && members[i] != NO_NEXT_HOP; i++)
        release(&next_hops[members[i]]);
}

/* Each reference to a ROUTE_MULTIPATH is also one to each of its members. */
int next_hop_acquire(const struct next_hop *wanted, unsigned count)
{
    if (count == 1)
        return acquire(wanted);

    struct next_hop shared = {
        .link = wanted->link, .type = ROUTE_MULTIPATH, .mss = wanted->mss, .mtu = wanted->mtu};
    uint16_t members[MULTIPATH_MAX] = {0};
    int number = 0;

    static_assert(sizeof(members) == sizeof(shared.key.address), "the members are the key");
    for (unsigned i = 0; i < count && (number = acquire(&wanted[i])) >= 0; i++) {
        members[i] = number;
        shared.links |= next_hops[number].links;
        shared.link = wanted[i].link == shared.link ? shared.link : NULL;
    }
    memcpy(&shared.key.address, members, sizeof(members));
    if (number >= 0)
        number = acquire(&shared);
    if (number < 0)
        release_members(shared.key.address);
    return number;
}

void next_hop_release(unsigned number)
{
    struct next_hop *hop = &next_hops[number];

    if (hop->type == ROUTE_MULTIPATH)
        release_members(hop->key.address);
    release(hop);
}

#include "tables/next_hops.h"

#include <math.h>
#include <stdlib.h>

#include <rte_jhash.h>

#include "base/failure.h"
#include "tables/changes.h"
#include "tables/rcu.h"

struct next_hop next_hops[NEXT_HOP_MAX];
_Atomic unsigned multipath_count;

static struct index by_content;
static uint16_t unused[NEXT_HOP_MAX];
static unsigned unused_count;

static void recycle(void *argument)
{
    struct next_hop *hop = argument;

    free(hop->members);
    hop->members = NULL;
    unused[unused_count++] = hop - next_hops;
}

int next_hops_init(void)
{
    for (unsigned number = NEXT_HOP_MAX - 1; number > NO_NEXT_HOP; number--)
        recycle(&next_hops[number]);
    return index_init(&by_content, NEXT_HOP_MAX);
}

static uint64_t scope_of(const struct next_hop *hop)
{
    return (uint64_t)hop->mtu << 32 | (hop->link ? hop->link->number : 0) << 8 | hop->type << 4 | hop->mss;
}

static struct next_hop *find(const struct next_hop *wanted)
{
    return (struct next_hop *)index_find(&by_content, scope_of(wanted), wanted->key.address);
}

static int acquire(const struct next_hop *wanted)
{
    struct next_hop *hop = find(wanted);

    if (!hop) {
        if (unused_count == 0)
            return FAIL("there are %d different next hops already", NEXT_HOP_MAX - 1);
        hop = &next_hops[unused[--unused_count]];
        *hop = *wanted;
        hop->key.scope = scope_of(wanted);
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
        multipath_count -= hop->members != NULL;
        if (hop->type == ROUTE_FORWARD)
            changes_note(next_hop_is_on_link(hop) ? CHANGED_ON_LINK_HOP : CHANGED_ROUTER_HOP,
                         hop - next_hops);
        rcu_retire(hop, recycle);
    }
}

static void release_members(const struct members *members)
{
    for (unsigned i = 0; i < members->count; i++)
        release(&next_hops[members->members[i].number]);
}

static size_t size_of(unsigned count)
{
    return sizeof(struct members) + count * sizeof(struct member);
}

static bool are_equal(const struct members *one, const struct members *other)
{
    return one->count == other->count &&
           memcmp(one->members, other->members, one->count * sizeof(struct member)) == 0;
}

/* Gives the entry a key that no entry with different members has, even if their hashes collide. */
static void make_key(struct next_hop *multipath)
{
    const struct members *members = multipath->members;

    multipath->key.address.halves[0] = rte_jhash(members->members, members->count * sizeof(struct member), 0);
    multipath->key.address.halves[1] = 1;
    for (const struct next_hop *other; (other = find(multipath)) && !are_equal(other->members, members);)
        multipath->key.address.halves[1]++;
}

static uint64_t mix(uint64_t value)
{
    value = (value ^ value >> 32) * 0x9e3779b97f4a7c15;
    return (value ^ value >> 29) * 0xbf58476d1ce4e5b9;
}

/* The score depends on the router and link, since a place changes as other members come and go. */
double member_score(const struct members *members, unsigned place, unsigned bucket)
{
    const struct next_hop *hop = &next_hops[members->members[place].number];
    uint64_t hash =
        mix(mix(mix(bucket) + hop->key.address.halves[1]) + hop->key.address.halves[0] + hop->link->number);
    double fraction = (double)(int64_t)(hash >> 11 | 1) * 0x1p-53;

    return members->is_weighted ? members->members[place].weight / -log(fraction) : fraction;
}

static void fill_buckets(struct members *members)
{
    for (unsigned bucket = 0; bucket < MULTIPATH_BUCKETS; bucket++) {
        double highest = 0;

        for (unsigned place = 0; place < members->count; place++) {
            const double score = member_score(members, place, bucket);

            members->buckets[bucket] = score > highest ? place : members->buckets[bucket];
            highest = RTE_MAX(highest, score);
        }
    }
}

/* Each reference to a ROUTE_MULTIPATH is also one to each of its members. */
int next_hop_acquire(const struct weighted_hop *wanted, unsigned count)
{
    if (count == 1)
        return acquire(&wanted->hop);

    struct members *members = calloc(1, size_of(count));
    struct next_hop multipath = {.link = wanted->hop.link,
                                 .members = members,
                                 .type = ROUTE_MULTIPATH,
                                 .mss = wanted->hop.mss,
                                 .mtu = wanted->hop.mtu};
    int number = 0;

    if (!members)
        return FAIL("no memory is left");
    for (unsigned i = 0; i < count && (number = acquire(&wanted[i].hop)) >= 0; i++) {
        members->members[members->count++] = (struct member){number, wanted[i].weight};
        members->is_weighted |= wanted[i].weight != wanted->weight;
        multipath.link = wanted[i].hop.link == multipath.link ? multipath.link : NULL;
    }
    if (number >= 0) {
        make_key(&multipath);
        number = acquire(&multipath);
    }
    if (number < 0)
        release_members(members);
    if (number < 0 || next_hops[number].members != members) {
        free(members);
        return number;
    }
    fill_buckets(members);
    multipath_count++;
    return number;
}

void next_hop_release(unsigned number)
{
    struct next_hop *hop = &next_hops[number];

    if (hop->members)
        release_members(hop->members);
    release(hop);
}

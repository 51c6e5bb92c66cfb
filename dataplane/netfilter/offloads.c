#include "netfilter/offloads.h"

#include <sys/mman.h>

#include <rte_random.h>

#include "base/failure.h"
#include "base/limits.h"
#include "packet/checksum.h"

/* The buckets are kept sparse, because a flow that overflows its first one takes the slow path. */
enum { FIRST_BUCKETS = 256, ENTRIES_PER_BUCKET = 3 };

static_assert(2 * OFFLOADED_FLOW_MAX < OFFLOAD_NUMBERS, "a slot can name every entry");

struct offloads offloads = {.end = 1};

/* This is random, so that senders cannot fill both buckets of someone else's flow. */
static uint64_t multiplier;
static uint32_t first_free, counts[VRF_MAX];

/*
 * Returns NULL on failure. The memory is not from DPDK's hugepages, because every gateway would then have to
 * reserve it.
 */
static void *map(size_t size)
{
    void *memory =
        mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

    if (memory == MAP_FAILED)
        return NULL;
    madvise(memory, size, MADV_HUGEPAGE);
    return memory;
}

static size_t index_size(size_t buckets)
{
    return sizeof(struct offload_index) + buckets * sizeof(struct offload_bucket);
}

static struct offload_index *make_index(size_t buckets)
{
    struct offload_index *index = map(index_size(buckets));

    if (index)
        index->mask = buckets - 1;
    return index;
}

int offloads_init(void)
{
    offloads.entries = map(OFFLOAD_NUMBERS * sizeof(*offloads.entries));
    offloads.details = map(OFFLOAD_NUMBERS * sizeof(*offloads.details));
    offloads.index = make_index(FIRST_BUCKETS);
    multiplier = rte_rand() | 1;
    return offloads.entries && offloads.details && offloads.index
               ? 0
               : FAIL("there is no memory for the table of offloaded flows: %m");
}

/* Each flow has two possible buckets. Its entry is in the second only if the first was full. */
struct places {
    _Atomic uint32_t *buckets[2];
    uint32_t tag;
};

static struct places places_of(struct offload_index *table, const struct tuple *before)
{
    uint64_t addresses = tuple_addresses(before);
    uint32_t hash = offload_hash_of(before);
    uint32_t other =
        ((rte_bswap64(addresses) * multiplier + tuple_ports(before) + ((uint64_t)before->vrf << 32)) *
         multiplier) >>
        44;

    return (struct places){
        {table->buckets[hash & table->mask].slots, table->buckets[other & table->mask].slots},
        offload_tag(hash)};
}

static _Atomic uint32_t *slot_at(struct places places, unsigned i)
{
    return &places.buckets[i / OFFLOAD_WAYS][i % OFFLOAD_WAYS];
}

/* Returns the flow's slot and sets `number` to its entry, or returns NULL. */
static _Atomic uint32_t *slot_with(const struct tuple *before, uint32_t *number)
{
    struct places places = places_of(offloads.index, before);

    for (unsigned i = 0; i < 2 * OFFLOAD_WAYS; i++) {
        *number = *slot_at(places, i) ^ places.tag;
        if (*number < OFFLOAD_NUMBERS && tuple_equal(&offloads.details[*number].before, before))
            return slot_at(places, i);
    }
    return NULL;
}

struct offload *offload_find(const struct tuple *before)
{
    uint32_t number;

    return slot_with(before, &number) ? &offloads.entries[number] : NULL;
}

struct offload *offload_at(uint32_t number)
{
    return offloads.details[number].before.protocol ? &offloads.entries[number] : NULL;
}

void offload_set_state(struct offload *offload, enum offload_state state)
{
    uint64_t rest = atomic_load_explicit(&offload->key, memory_order_relaxed) << 8 >> 8;

    atomic_store_explicit(&offload->key, rest | offload_key(0, 0, 0, false, state), memory_order_release);
}

static _Atomic uint32_t *empty_slot(struct places places)
{
    for (unsigned i = 0; i < 2 * OFFLOAD_WAYS; i++)
        if (*slot_at(places, i) == 0)
            return slot_at(places, i);
    return NULL;
}

/* A few flows in 100,000 find both buckets full. This makes room by moving an entry to its other bucket. */
static _Atomic uint32_t *vacated_slot(struct offload_index *table, struct places places)
{
    for (unsigned i = 0; i < 2 * OFFLOAD_WAYS; i++) {
        _Atomic uint32_t *slot = slot_at(places, i);
        _Atomic uint32_t *elsewhere =
            empty_slot(places_of(table, &offloads.details[*slot % OFFLOAD_NUMBERS].before));

        if (elsewhere) {
            *elsewhere = *slot;
            return slot;
        }
    }
    return NULL;
}

static bool list(struct offload_index *table, const struct tuple *before, uint32_t number)
{
    struct places places = places_of(table, before);
    _Atomic uint32_t *slot = empty_slot(places) ?: vacated_slot(table, places);

    if (slot)
        *slot = places.tag | number;
    return slot;
}

void offloads_free_index(void *index)
{
    munmap(index, index_size(((struct offload_index *)index)->mask + (size_t)1));
}

struct offload_index *offloads_make_room(unsigned more)
{
    const size_t buckets = offloads.index->mask + (size_t)1;
    struct offload_index *larger =
        offloads.count + more > buckets * ENTRIES_PER_BUCKET ? make_index(2 * buckets) : NULL;

    /* If an entry finds no slot, the old index stays in use, and the next call tries again. */
    for (uint32_t number = 1; larger && number < offloads.end; number++) {
        if (offload_at(number) && !list(larger, &offloads.details[number].before, number)) {
            offloads_free_index(larger);
            return NULL;
        }
    }
    return larger ? atomic_exchange(&offloads.index, larger) : NULL;
}

unsigned offloads_count_in(unsigned home)
{
    return counts[home];
}

void offload_set_home(struct offload *offload, unsigned home)
{
    counts[offload_details(offload)->home]--;
    counts[home]++;
    offload_details(offload)->home = home;
}

struct offload *offload_add(const struct tuple *before, unsigned home)
{
    uint32_t number = first_free ?: offloads.end;

    if (number == OFFLOAD_NUMBERS)
        return NULL;

    /* The details are written first, because a worker compares them as soon as the entry is listed. */
    const struct offload_details unused = offloads.details[number];
    offloads.details[number] = (struct offload_details){.before = *before, .home = home};
    if (!list(offloads.index, before, number)) {
        offloads.details[number] = unused;
        return NULL;
    }
    offloads.end += !first_free;
    offloads.count++;
    counts[home]++;
    first_free = unused.next_free;
    return &offloads.entries[number];
}

/*
 * Returns what NAT must add to a checksum. A one's complement sum runs from 1 to 0xffff, as UDP's checksum
 * does. The checksums of IP and TCP run from 0 to 0xfffe, so for them the result is one more, and rewrite.h
 * subtracts one after adding it.
 */
static uint16_t change_of(const void *before, const void *after, size_t size, bool runs_from_zero)
{
    return checksum_fold(checksum_sum(before, size) + (uint16_t)~checksum_sum(after, size) + runs_from_zero);
}

void offload_configure(struct offload *offload, const struct tuple *after, uint16_t ingress, uint16_t egress)
{
    const struct tuple *before = &offload_details(offload)->before;
    bool is_tcp = before->protocol == IPPROTO_TCP;

    offload_details(offload)->after = *after;
    offload->addresses = tuple_addresses(before);
    offload->key = offload_key(tuple_ports(before), before->protocol, ingress,
                               !address_is_ipv4(before->source), OFFLOAD_INACTIVE);
    offload->new_addresses = tuple_addresses(after);
    offload->new_ports = tuple_ports(after);
    /* The prefix of a mapped IPv4 address is in both sums, and so cancels out. */
    offload->ip_change = change_of(before, after, offsetof(struct tuple, source_port), true);
    offload->transport_change = change_of(before, after, offsetof(struct tuple, protocol), is_tcp);
    offload->translation = tuple_equal(before, after) ? TRANSLATION_NONE : TRANSLATION_IN_VRF;
    if (before->vrf != after->vrf)
        offload->translation = TRANSLATION_ACROSS_VRFS;
    offload->checksum_offset =
        is_tcp ? offsetof(struct rte_tcp_hdr, cksum) : offsetof(struct rte_udp_hdr, dgram_cksum);
    offload->headers_size = (address_is_ipv4(before->source) ? IPV4_HEADER : IPV6_HEADER) +
                            (is_tcp ? TCP_HEADER : sizeof(struct rte_udp_hdr));
    offload->state_flags = is_tcp ? TCP_STATE_FLAGS : 0;
    offload->is_tcp = is_tcp;
    offload->egress = egress;
    offload->routes_version = 0;
}

void offload_unlist(struct offload *offload)
{
    uint32_t number;

    offload_set_state(offload, OFFLOAD_INACTIVE);
    *slot_with(&offload_details(offload)->before, &number) = 0;
}

void offload_free(struct offload *offload)
{
    counts[offload_details(offload)->home]--;
    *offload_details(offload) = (struct offload_details){.next_free = first_free};
    *offload = (struct offload){0};
    first_free = offload - offloads.entries;
    if (--offloads.count > 0)
        return;
    /* The table is empty, so its memory goes back to Linux. It will read as zeros afterwards. */
    madvise(offloads.entries, OFFLOAD_NUMBERS * sizeof(*offloads.entries), MADV_DONTNEED);
    madvise(offloads.details, OFFLOAD_NUMBERS * sizeof(*offloads.details), MADV_DONTNEED);
    first_free = 0;
    offloads.end = 1;
}

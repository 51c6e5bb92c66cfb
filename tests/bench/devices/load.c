#include "load.h"

#include <assert.h>
#include <stdlib.h>
#include <sys/mman.h>

#include <rte_lcore.h>
#include <rte_mempool.h>

struct load *load;
struct rte_mempool *load_pool;
_Thread_local uint64_t load_paced_now;

void load_open(void)
{
    if (!load)
        load = mmap(NULL, sizeof(*load), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE,
                    atoi(getenv("LOAD")), 0);
    assert(load != MAP_FAILED);
    load->cycles_per_second = rte_get_tsc_hz();
}

void load_cool_pool(void)
{
    enum { BATCH = 32 };
    static void **resting;
    static unsigned next;
    void *used[BATCH];

    resting = resting ?: calloc(load->ballast, sizeof(*resting));
    if (rte_mempool_get_bulk(load_pool, used, BATCH) != 0)
        return;
    if (resting[next])
        rte_mempool_put_bulk(load_pool, &resting[next], BATCH);
    memcpy(&resting[next], used, sizeof(used));
    next = (next + BATCH) % load->ballast;
}

int load_count(unsigned packets, uint64_t bytes)
{
    unsigned sender = rte_lcore_id() % SENDER_MAX;
    /* The first packet is sampled too, so that even a slow run has a sample. */
    unsigned until_sample =
        load->sample_count ? SAMPLE_EVERY - 1 - load->sent[sender].packets % SAMPLE_EVERY : 0;

    load->sent[sender].packets += packets;
    load->sent[sender].bytes += bytes;
    load->sent[sender].posts++;
    return until_sample < packets ? (int)until_sample : -1;
}

#include "load.h"

#include <assert.h>
#include <stdlib.h>
#include <sys/mman.h>

#include <rte_lcore.h>

struct load *load;

void load_open(void)
{
    if (!load)
        load = mmap(NULL, sizeof(*load), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE,
                    atoi(getenv("LOAD")), 0);
    assert(load != MAP_FAILED);
    load->cycles_per_second = rte_get_tsc_hz();
}

int load_count(unsigned packets, uint64_t bytes)
{
    unsigned sender = rte_lcore_id() % SENDER_MAX;
    unsigned until_sample = SAMPLE_EVERY - 1 - load->sent[sender].packets % SAMPLE_EVERY;

    load->sent[sender].packets += packets;
    load->sent[sender].bytes += bytes;
    return until_sample < packets ? (int)until_sample : -1;
}

/*
 * Fills the table of offloaded flows to its limit, which takes more flows than conntrack may hold in a test.
 * It prints as JSON how many were refused, found, guessed and left over.
 */
#include <stdio.h>

#include <rte_random.h>

#include "../../dataplane/base/limits.h"
#include "../../dataplane/netfilter/offloads.h"

enum { ENTRIES = 2 * OFFLOADED_FLOW_MAX, HOSTS = 2000 };

/* This replaces DPDK's generator, which would return zeros because DPDK is not started. */
uint64_t rte_rand(void)
{
    return 0x9e3779b97f4a7c15;
}

/* Returns one direction of one of many flows from a cluster to a server, behind a pool of NAT addresses. */
static struct tuple tuple_with(uint32_t number)
{
    uint32_t flow = number / 2;
    union address server = address_from_ipv4(RTE_BE32(RTE_IPV4(192U, 0, 2, 10))),
                  host = address_from_ipv4(rte_cpu_to_be_32(RTE_IPV4(198U, 18, 0, 1) + flow % HOSTS)),
                  pooled = address_from_ipv4(rte_cpu_to_be_32(RTE_IPV4(203U, 0, 113, 1) + flow / 50000));

    if (number % 2 == 0)
        return (struct tuple){host,          server,      rte_cpu_to_be_16(32768 + flow / HOSTS),
                              RTE_BE16(443), IPPROTO_TCP, 0};
    return (struct tuple){server,      pooled, RTE_BE16(443), rte_cpu_to_be_16(1024 + flow % 50000),
                          IPPROTO_TCP, 0};
}

int main(void)
{
    unsigned refused = 0, found = 0, guessed = 0;

    if (offloads_init() != 0)
        return 1;
    for (uint32_t number = 0; number < ENTRIES; number++) {
        const struct tuple tuple = tuple_with(number);

        struct offload_index *former = offloads_make_room(1);

        if (former)
            offloads_free_index(former);
        refused += !offload_add(&tuple, 0);
    }
    for (uint32_t number = 0; number < ENTRIES; number++) {
        const struct tuple tuple = tuple_with(number);
        const struct offload *offload = offload_find(&tuple);
        const uint32_t hash = offload_hash_of(&tuple);

        found += offload && tuple_equal(&offload_details(offload)->before, &tuple);
        guessed += offload == offload_guess(offloads.entries,
                                            &offloads.index->buckets[hash & offloads.index->mask], hash);
    }
    for (uint32_t number = 0; number < ENTRIES; number++) {
        const struct tuple tuple = tuple_with(number);
        struct offload *offload = offload_find(&tuple);

        if (offload) {
            offload_unlist(offload);
            offload_free(offload);
        }
    }
    printf("{\"refused\": %u, \"found\": %u, \"guessed\": %u, \"left\": %u}\n", refused, found, guessed,
           offloads.count);
    return 0;
}

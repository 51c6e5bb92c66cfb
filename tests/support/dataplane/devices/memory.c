/*
 * Gives DPDK transparent huge pages, since the tests reserve no real ones. Most of a start would otherwise go
 * to 100,000 page faults.
 */
#include <errno.h>
#include <sys/mman.h>

#include <rte_eal.h>
#include <rte_memory.h>

#include "ethernet.h"

/* Without this file DPDK takes private memory, which is the kind that may have huge pages. */
int memfd_create(const char *name, unsigned flags)
{
    if (strcmp(name, "nohuge") != 0)
        return REAL(memfd_create)(name, flags);
    errno = ENOSYS;
    return -1;
}

static int ask_for_huge_pages(const struct rte_memseg_list *list, void *unused)
{
    madvise(list->base_va, list->len, MADV_HUGEPAGE);
    return 0;
}

int rte_eal_init(int count, char **arguments)
{
    int result = REAL(rte_eal_init)(count, arguments);

    if (result >= 0)
        rte_memseg_list_walk(ask_for_huge_pages, NULL);
    return result;
}

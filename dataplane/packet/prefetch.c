#include "packet/prefetch.h"

#include <rte_common.h>
#include <rte_prefetch.h>

_Thread_local struct upcoming upcoming;

void prefetch_bytes(const uint8_t *bytes, uint32_t size)
{
    for (const uint8_t *line = RTE_PTR_ALIGN_FLOOR(bytes, RTE_CACHE_LINE_SIZE); line < bytes + size;
         line += RTE_CACHE_LINE_SIZE)
        rte_prefetch0(line);
}

void prefetch_upcoming(uint32_t offset, uint32_t size)
{
    if (offset < upcoming.length)
        prefetch_bytes(upcoming.ip + offset, RTE_MIN(size, upcoming.length - offset));
}

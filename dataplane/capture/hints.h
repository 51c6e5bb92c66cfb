/*
 * Hints are signs of a misconfigured host, such as a packet above its link's MTU. The workers record them,
 * and `applianctl doctor` reads them.
 */
#pragma once

#include "packet/headers.h"
#include "tables/links.h"

enum { HINT_MAX = 256, HINT_TIMES = 4 };

enum hint_kind { HINT_LARGE_MSS, HINT_LARGE_PACKET, HINT_TOO_BIG, HINT_REVERSE_PATH };

struct hint {
    union address source, destination;
    /* The latest time comes first. They are at least a second apart, and unused ones are 0. */
    uint64_t times[HINT_TIMES];
    uint32_t size; /* This is the largest packet of the last second, or the MTU that its MSS implies. */
    enum hint_kind kind;
    char link[IFNAMSIZ];
};

/* Each worker has its own table. A new hint replaces any other with the same hash. */
extern _Thread_local struct hint hints[HINT_MAX];

void hint_note(enum hint_kind kind, const struct rte_mbuf *packet, uint32_t size);

/* Records a hint if the packet, or the MSS of a SYN, is too large for the link that it came from. */
void hint_check_size(const struct rte_mbuf *packet, const struct headers *headers);

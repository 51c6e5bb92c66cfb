/* What hosts have sent that hints at a mistake, noted on the long way for `applianctl doctor` to judge. */
#pragma once

#include "packet/headers.h"
#include "tables/links.h"

enum { SUSPECT_MAX = 256, SUSPECT_TIMES = 4 };

enum suspicion { SUSPECT_LARGE_MSS, SUSPECT_LARGE_PACKET, SUSPECT_TOO_BIG, SUSPECT_REVERSE_PATH };

struct suspect {
    union address source, destination;
    uint64_t times[SUSPECT_TIMES]; /* the latest first, a second or more apart; 0 where there was none */
    uint32_t size;                 /* the last second's largest packet, or what its MSS asks for */
    enum suspicion suspicion;
    char link[IFNAMSIZ];
};

/* Each worker's. One that needs another's place takes it. */
extern _Thread_local struct suspect suspects[SUSPECT_MAX];

void suspect_note(enum suspicion suspicion, const struct rte_mbuf *packet, uint32_t size);

/* Notes a packet, or an MSS, above the MTU of the link that it came from. */
void suspect_check_size(const struct rte_mbuf *packet, const struct headers *headers);

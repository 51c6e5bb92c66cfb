/* What hosts have sent that hints at a mistake, noted on the long way for `applianctl doctor` to judge. */
#pragma once

#include "packet/headers.h"
#include "tables/links.h"

enum { HINT_MAX = 256, HINT_TIMES = 4 };

enum hint_kind { HINT_LARGE_MSS, HINT_LARGE_PACKET, HINT_TOO_BIG, HINT_REVERSE_PATH };

struct hint {
    union address source, destination;
    uint64_t times[HINT_TIMES]; /* the latest first, a second or more apart; 0 where there was none */
    uint32_t size;              /* the last second's largest packet, or what its MSS asks for */
    enum hint_kind kind;
    char link[IFNAMSIZ];
};

/* Each worker's. One that needs another's place takes it. */
extern _Thread_local struct hint hints[HINT_MAX];

void hint_note(enum hint_kind kind, const struct rte_mbuf *packet, uint32_t size);

/* Notes a packet, or an MSS, above the MTU of the link that it came from. */
void hint_check_size(const struct rte_mbuf *packet, const struct headers *headers);

/*
 * Reads and renews Linux's conntrack entries over netlink, on the main thread. These calls do not wait,
 * because the kernel has answered by the time that the request is sent.
 */
#pragma once

#include "packet/tuple.h"

struct conntrack {
    uint16_t zone;
    struct tuple original, reply; /* Each tuple is that of the packets as they reach Linux. */
    uint32_t id, status, mark;
    uint8_t tcp_state;
};

/* Finds an entry by either of its tuples. Both functions return 0 or an errno. */
int conntrack_get(const struct tuple *tuple, uint16_t zone, struct conntrack *found);
/* Sets the entry's timeout to `seconds`, and tells conntrack to tolerate the TCP segments that it missed. */
int conntrack_renew(const struct conntrack *flow, uint32_t seconds);

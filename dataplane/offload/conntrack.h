/* Linux's table of flows, over netlink. On the main thread; the kernel answers before a request returns. */
#pragma once

#include "packet/tuple.h"

struct conntrack {
    struct tuple original, reply; /* each as its packets reach Linux */
    uint32_t id, status, mark;
    uint8_t tcp_state;
};

/* By either of its tuples. Both return 0 or an errno. */
int conntrack_get(const struct tuple *tuple, struct conntrack *found);
/* Gives it `seconds` to live, and has Linux overlook the segments that it has not seen. */
int conntrack_renew(const struct conntrack *flow, uint32_t seconds);

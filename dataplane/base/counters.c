#include "base/counters.h"

#define AS_NAME(name, description) {#name, description},
const struct counter_name drop_names[DROP_REASON_COUNT] = {DROP_REASONS(AS_NAME)};
const struct counter_name event_names[EVENT_COUNT] = {EVENTS(AS_NAME)};

_Thread_local struct counters counters;
void (*drop_observer)(struct rte_mbuf *packet, enum drop_reason reason);

void drop(struct rte_mbuf *packet, enum drop_reason reason)
{
    if (unlikely(drop_observer))
        drop_observer(packet, reason);
    counters.drops[reason]++;
    rte_pktmbuf_free(packet);
}

#include "base/counters.h"

#include <stdatomic.h>

#include "base/clock.h"

#define AS_NAME(name, description) {#name, description},
const struct counter_name drop_names[DROP_REASON_COUNT] = {DROP_REASONS(AS_NAME)};
const struct counter_name event_names[EVENT_COUNT] = {EVENTS(AS_NAME)};

_Thread_local struct counters counters;
void (*_Atomic drop_observer)(struct rte_mbuf *packet, enum drop_reason reason);
void (*drop_recorder)(enum drop_reason reason, const struct dropped *what);

/* Drops are sampled until their counter passes `last_count`, and again from the time `end` on. */
static _Thread_local struct window {
    uint64_t end, last_count;
} windows[DROP_REASON_COUNT];

/* Counts a drop, and returns whether to record it. */
static inline bool count_and_sample(enum drop_reason reason)
{
    const uint64_t now = worker_now ?: rte_rdtsc(); /* The main thread has no rounds. */
    struct window *window = &windows[reason];

    if (unlikely(now >= window->end))
        *window = (struct window){now + milliseconds(DROP_SAMPLE_MS), counters.drops[reason] + DROP_SAMPLES};
    return ++counters.drops[reason] <= window->last_count;
}

static inline void observe_and_free(struct rte_mbuf *buffer, enum drop_reason reason)
{
    __auto_type observer = atomic_load(&drop_observer);

    if (unlikely(observer))
        observer(buffer, reason);
    rte_pktmbuf_free(buffer);
}

/* These three are not inlined, so that they take no room in the code that forwards. */
__rte_noinline void count_drop(enum drop_reason reason, const struct dropped *what)
{
    if (unlikely(count_and_sample(reason)))
        drop_recorder(reason, what);
}

__rte_noinline void drop(struct rte_mbuf *packet, enum drop_reason reason)
{
    if (unlikely(count_and_sample(reason)))
        drop_recorder(reason, &(struct dropped){.packet = packet});
    observe_and_free(packet, reason);
}

__rte_noinline void drop_buffer(struct rte_mbuf *buffer, enum drop_reason reason, const struct dropped *what)
{
    if (unlikely(count_and_sample(reason)))
        drop_recorder(reason, what);
    observe_and_free(buffer, reason);
}

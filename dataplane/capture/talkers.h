/*
 * Which hosts send and receive the most, estimated from one packet of each burst. It runs only for a while
 * after somebody has asked.
 */
#pragma once

#include "base/address.h"
#include "base/workers.h"
#include "packet/burst.h"

enum { TALKER_SLOTS = 2048 };

struct talker {
    union address address;
    uint64_t sent_bytes, received_bytes, packets;
    int64_t lead; /* in bytes, over the others that want its slot */
};

extern _Thread_local uint64_t talkers_wanted_until;

void talkers_sample(const struct burst *burst);

static inline void talkers_watch(const struct burst *burst)
{
    if (unlikely(worker_now < talkers_wanted_until) && burst->count > 0)
        talkers_sample(burst);
}

/*
 * On a worker. It hands over its TALKER_SLOTS slots and goes on with others. The caller has them until the
 * next call, and must clear them.
 */
struct talker *talkers_hand_over(void);

/*
 * Estimates which hosts send and receive the most (the top talkers), by sampling one packet of each burst.
 * Sampling runs only for 15 seconds after each request.
 */
#pragma once

#include "base/address.h"
#include "base/workers.h"
#include "packet/burst.h"

enum { TALKER_SLOTS = 2048 };

struct talker {
    union address address;
    unsigned vrf; /* This is the number of its VRF, since tenants may have the same addresses. */
    uint64_t sent_bytes, received_bytes, packets;
    int64_t lead; /* The host leads the others that hash to its slot by this many bytes. */
};

extern _Thread_local uint64_t talkers_wanted_until;

void talkers_sample(const struct burst *burst);

static inline void talkers_watch(const struct burst *burst)
{
    if (unlikely(worker_now < talkers_wanted_until) && burst->count > 0)
        talkers_sample(burst);
}

/*
 * A worker calls this to give away its table of TALKER_SLOTS entries and switch to a second one. The caller
 * must clear the table before the next call.
 */
struct talker *talkers_hand_over(void);

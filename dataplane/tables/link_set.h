/* A set of links. One thread may change it while others read, and those then see each link change by itself.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/limits.h"

enum { LINK_SET_BITS = 64, LINK_SET_WORDS = LINK_MAX / LINK_SET_BITS };

struct link_set {
    _Atomic uint64_t words[LINK_SET_WORDS];
};

static inline uint64_t link_set_word(const struct link_set *set, unsigned word)
{
    return atomic_load_explicit(&set->words[word], memory_order_acquire);
}

static inline bool link_set_has(const struct link_set *set, unsigned link)
{
    return link_set_word(set, link / LINK_SET_BITS) >> link % LINK_SET_BITS & 1;
}

static inline void link_set_put(struct link_set *set, unsigned link, bool is_in)
{
    const uint64_t bit = 1UL << link % LINK_SET_BITS, word = link_set_word(set, link / LINK_SET_BITS);

    atomic_store_explicit(&set->words[link / LINK_SET_BITS], is_in ? word | bit : word & ~bit,
                          memory_order_release);
}

/* Returns the lowest number in the set from `first` on, or LINK_MAX. */
static inline unsigned link_set_next(const struct link_set *set, unsigned first)
{
    for (; first < LINK_MAX; first = (first | (LINK_SET_BITS - 1)) + 1) {
        const uint64_t rest = link_set_word(set, first / LINK_SET_BITS) >> first % LINK_SET_BITS;

        if (rest)
            return first + __builtin_ctzl(rest);
    }
    return LINK_MAX;
}

static inline bool link_set_is_empty(const struct link_set *set)
{
    return link_set_next(set, 0) == LINK_MAX;
}

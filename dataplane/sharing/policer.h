/*
 * A policer holds one direction of some traffic to a rate. It queues nothing, but works out how long the
 * queue before a link of that rate would be. Up to POLICER_FREE_MS of that backlog, all packets pass. From
 * there on a growing part of them is picked to be marked or dropped, so that TCP slows down in time. At
 * POLICER_FULL_MS all are dropped. The first is TCP's shortest timeout, so that a sender which has had to
 * wait for one loses nothing of its rate.
 *
 * All workers share a policer. Each runs up a tab during a burst, and writes the shared line only once.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include <rte_common.h>

enum { POLICER_FREE_MS = 200, POLICER_FULL_MS = 400 };

struct __rte_cache_aligned policer {
    _Atomic uint64_t empty_at;      /* The backlog will have gone at this time. */
    _Atomic double cycles_per_byte; /* With 0, it limits nothing and only counts. */
    _Atomic uint64_t dropped, marked;
};

/* The main thread calls this. A rate of 0 is no limit. */
void policer_set_rate(struct policer *policer, uint64_t bits_per_second);

struct tab {
    struct policer *policer;
    double cycles_per_byte;
    double backlog, owed; /* Both are in cycles, and the first includes the second. */
    uint32_t dropped, marked;
};

enum { TABS_MAX = 64 };

struct tabs {
    uint64_t open; /* Bit N stands for tab N. */
    struct tab all[TABS_MAX];
};

void tab_open(struct tabs *tabs, unsigned place, struct policer *policer);

/* The tab stays valid until another policer's is looked up in `tabs`. */
static inline struct tab *tab_of(struct tabs *tabs, struct policer *policer)
{
    const unsigned place = (uintptr_t)policer * 0x9e3779b97f4a7c15 >> 58;

    if (tabs->all[place].policer != policer)
        tab_open(tabs, place, policer);
    return &tabs->all[place];
}

static inline void tab_charge(struct tab *tab, uint32_t bytes)
{
    const double cost = bytes * tab->cycles_per_byte;

    tab->backlog += cost;
    tab->owed += cost;
}

/* A worker must call this before its round ends, because the policers may then be freed. */
void tabs_settle(struct tabs *tabs);

enum congestion { CONGESTION_NONE, CONGESTION_SIGNAL, CONGESTION_FULL };

/* Returns whether a backlog is long enough for policer_judge() to pick any packet. */
bool policer_is_pressed(double backlog);
enum congestion policer_judge(double backlog);

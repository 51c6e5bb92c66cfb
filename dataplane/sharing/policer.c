#include "sharing/policer.h"

#include <limits.h>

#include <rte_random.h>

#include "base/clock.h"

static double free_backlog, full_backlog;

__attribute__((cold)) static void learn_clock(void)
{
    free_backlog = (double)milliseconds(POLICER_FREE_MS);
    full_backlog = (double)milliseconds(POLICER_FULL_MS);
}

void policer_set_rate(struct policer *policer, uint64_t bits_per_second)
{
    const double cost = bits_per_second ? (double)rte_get_tsc_hz() * CHAR_BIT / (double)bits_per_second : 0;

    /* No worker judges a packet before the first rate has been set. */
    if (full_backlog == 0)
        learn_clock();
    /* The backlog under a low rate may last for long, and must not hold back a higher one. */
    if (atomic_exchange(&policer->cycles_per_byte, cost) != cost)
        policer->empty_at = 0;
}

static void settle(struct tab *tab)
{
    struct policer *policer = tab->policer;
    uint64_t empty_at = atomic_load_explicit(&policer->empty_at, memory_order_relaxed);
    const uint64_t owed = (uint64_t)(int64_t)tab->owed;

    while (owed > 0 &&
           !atomic_compare_exchange_weak(&policer->empty_at, &empty_at, RTE_MAX(empty_at, worker_now) + owed))
        ;
    if (tab->dropped)
        policer->dropped += tab->dropped;
    if (tab->marked)
        policer->marked += tab->marked;
    tab->policer = NULL;
}

void tab_open(struct tabs *tabs, unsigned place, struct policer *policer)
{
    const int64_t backlog =
        (int64_t)(atomic_load_explicit(&policer->empty_at, memory_order_relaxed) - worker_now);

    if (tabs->all[place].policer)
        settle(&tabs->all[place]);
    tabs->open |= UINT64_C(1) << place;
    tabs->all[place] = (struct tab){
        .policer = policer,
        .cycles_per_byte = atomic_load_explicit(&policer->cycles_per_byte, memory_order_relaxed),
        .backlog = (double)RTE_MAX(backlog, INT64_C(0)),
    };
}

void tabs_settle(struct tabs *tabs)
{
    for (; tabs->open; tabs->open &= tabs->open - 1)
        settle(&tabs->all[__builtin_ctzll(tabs->open)]);
}

bool policer_is_pressed(double backlog)
{
    return backlog > free_backlog;
}

enum congestion policer_judge(double backlog)
{
    if (backlog >= full_backlog)
        return CONGESTION_FULL;

    /* TCP's rate falls with the root of the chance, so the square makes it follow the backlog evenly. */
    const double pressure = (backlog - free_backlog) / (full_backlog - free_backlog);
    return rte_drand() < pressure * pressure ? CONGESTION_SIGNAL : CONGESTION_NONE;
}

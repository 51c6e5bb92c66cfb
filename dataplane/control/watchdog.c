#include "control/watchdog.h"

#include <inttypes.h>
#include <stdbool.h>
#include <stddef.h>
#include <systemd/sd-daemon.h>

/*
 * The allowance is long because some NICs load firmware as they start, and registering the buffers pins
 * gigabytes.
 */
enum { ALLOWANCE_MICROSECONDS = 60000000 };

static bool is_allowing;

void watchdog_feed(void)
{
    uint64_t usual;

    if (sd_watchdog_enabled(false, &usual) <= 0)
        return;
    if (is_allowing)
        sd_notifyf(false, "WATCHDOG_USEC=%" PRIu64, usual);
    sd_notify(false, "WATCHDOG=1");
    is_allowing = false;
}

void watchdog_allow_time(void)
{
    if (!is_allowing && sd_watchdog_enabled(false, NULL) > 0)
        sd_notifyf(false, "WATCHDOG_USEC=%d", ALLOWANCE_MICROSECONDS);
    is_allowing = true;
}

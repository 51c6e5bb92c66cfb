/* systemd's watchdog, which restarts us when the main thread or a worker hangs. */
#pragma once

/* Says that every thread has just been seen to run. */
void watchdog_feed(void);

/* Before work that is slow on hardware or on full tables. The allowance lasts until the next feed. */
void watchdog_allow_time(void);

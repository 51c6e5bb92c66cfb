/* Feeds systemd's watchdog, which restarts the dataplane when the main thread or a worker hangs. */
#pragma once

/* Call this only when every thread has just been seen to run. */
void watchdog_feed(void);

/* Extends the timeout until the next feed. Call it before work that is slow on hardware or on full tables. */
void watchdog_allow_time(void);

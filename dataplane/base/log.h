/* One line per change of state, on standard error, with the priority prefix that journald reads. */
#pragma once

#include <stdio.h>
#include <systemd/sd-daemon.h>

#define LOG_LINE(priority, format, ...) fprintf(stderr, priority format "\n", ##__VA_ARGS__)

/*
 * Logs to standard error, with the priority prefix that journald reads. Log changes of state, and never
 * single packets.
 */
#pragma once

#include <stdio.h>
#include <systemd/sd-daemon.h>

#define LOG_LINE(priority, format, ...) fprintf(stderr, priority format "\n", ##__VA_ARGS__)

/*
 * Probes and releases DPDK's devices, and notices when one is lost. A device is one port of a NIC, and is
 * known by its DPDK port ID.
 */
#pragma once

#include <stdint.h>

int devices_init(void);

/*
 * Returns the ID of `device`, or -1. DPDK probes `arguments` if it does not have the device yet. The two
 * ports of a ConnectX-3 can only be probed together, so `arguments` must name both if both are ever to be
 * opened.
 */
int device_open(const char *device, const char *arguments);

/* Records a port that DPDK has made in another way, so that device_close() can close it. */
void device_adopt(uint16_t id);

/* The card is released together with its last open port, so that another driver can be bound to it. */
void device_close(uint16_t id);

/* Call this once the device has started, because a virtual function resets itself to get more queues. */
void device_forget_resets(uint16_t id);

/* Returns what has happened to a device that must be closed and opened again, or NULL. */
const char *device_failure(uint16_t id);

/*
 * The build for ThreadSanitizer includes this in every file. One producer of a DPDK ring waits for another
 * with a relaxed load, so the sanitizer would not see that its own release publishes the other's entries too.
 */
#pragma once

#include <rte_config.h>
#include <rte_pause.h>

#define rte_wait_until_equal_32(address, value, order) \
    rte_wait_until_equal_32(address, value, rte_memory_order_acquire)

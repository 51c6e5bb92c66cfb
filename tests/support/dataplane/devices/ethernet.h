/*
 * This is an in-memory Ethernet driver, which LD_PRELOAD loads into an unchanged DPDK program. Debian ships
 * no headers for writing drivers, so DPDK's null driver sets up the port, and its burst functions are then
 * replaced.
 */
#pragma once

#include <dlfcn.h>

#include <rte_ethdev.h>

#define REAL(function) ((__typeof__(&(function)))dlsym(RTLD_NEXT, #function))

enum { QUEUE_MAX = 4 };

/* The tests and the benchmark each implement these. `wire` is what ethernet_wire_open() returned. */
uint16_t ethernet_wire_queue_count(void);
void *ethernet_wire_open(uint16_t port, uint16_t queue, struct rte_mempool *pool);
uint16_t ethernet_wire_receive(void *wire, struct rte_mbuf **frames, uint16_t room);
uint16_t ethernet_wire_send(void *wire, struct rte_mbuf **frames, uint16_t count);

/* The tests give the port the habits of a real card through these. For the benchmark they do nothing. */
void ethernet_card_describe(struct rte_eth_dev_info *info);
int ethernet_card_start(uint16_t port);

/* Returns whether the port keeps its DPDK driver's own burst functions, and so has no wire. */
bool ethernet_is_real(uint16_t port);

/*
 * An in-memory Ethernet driver for an unchanged DPDK program, loaded with LD_PRELOAD. Debian ships no
 * headers for writing drivers, so DPDK's null driver does the set-up, and the burst functions are ours.
 */
#pragma once

#include <dlfcn.h>

#include <rte_ethdev.h>

#define REAL(function) ((__typeof__(&(function)))dlsym(RTLD_NEXT, #function))

enum { QUEUE_MAX = 4 };

/* Supplied by whatever stands for the wire. What opening a queue returns is given to the last two. */
uint16_t ethernet_wire_queue_count(void);
void *ethernet_wire_open(uint16_t port, uint16_t queue, struct rte_mempool *pool);
uint16_t ethernet_wire_receive(void *wire, struct rte_mbuf **frames, uint16_t room);
uint16_t ethernet_wire_send(void *wire, struct rte_mbuf **frames, uint16_t count);

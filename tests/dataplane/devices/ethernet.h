/*
 * An in-memory Ethernet driver for an unchanged DPDK program, loaded with LD_PRELOAD. Debian ships no
 * headers for writing drivers, so DPDK's null driver does the set-up, and the burst functions are ours.
 */
#pragma once

#include <rte_ethdev.h>

/* Supplied by whatever stands for the wire. What this returns is given to the other two. */
void *ethernet_wire_open(uint16_t port, struct rte_mempool *pool);
uint16_t ethernet_wire_receive(void *wire, struct rte_mbuf **frames, uint16_t room);
uint16_t ethernet_wire_send(void *wire, struct rte_mbuf **frames, uint16_t count);

/* What the parts of the tests' Ethernet card share. The benchmark has none of it. */
#pragma once

#include "ethernet.h"

/* The variable ETHERNET_DRIVER names the DPDK driver that the card imitates. By default it is net_ice. */
bool card_has_driver(const char *name);

/* Returns the error with which the driver would refuse this many receive queues, or 0. */
int card_check_queues(uint16_t count);

/* Returns the digit with which the name of the port's null device ends. */
unsigned card_port_number(uint16_t port);

/* Returns the socket on which the queue's frames arrive. */
int wire_socket(uint16_t port, uint16_t queue);

/* Returns whether the card keeps frames to itself until four have arrived. */
bool interrupts_hold_frames(uint16_t port, uint16_t queue);

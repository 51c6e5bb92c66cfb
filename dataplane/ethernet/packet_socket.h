/* What DPDK's AF_PACKET driver, which serves any NIC through its kernel interface, leaves for us to do. */
#pragma once

#include <stdint.h>

/* The socket that this thread's last probe has opened, or -1 if that was another driver's. The driver owns
 * it. */
int packet_socket_claim(void);

/* That of the kernel's interface, or 0. The driver reports 1500 whatever its rings can carry. */
unsigned packet_socket_mtu(int socket, unsigned interface_index);

/* Frames that found the ring full since the last call. */
unsigned packet_socket_take_drops(int socket);

/* An interface that was set down leaves an error behind, which would wake its worker for ever. */
void packet_socket_clear_error(int socket, void *unused);

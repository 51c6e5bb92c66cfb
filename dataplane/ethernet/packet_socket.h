/*
 * Completes DPDK's AF_PACKET driver, which serves any NIC through its kernel interface. The driver only
 * sends. This module receives on a socket of its own, because the driver cannot tell which frames are
 * unfinished (see unfinished.h), and has no room for unsegmented ones.
 */
#pragma once

#include "ethernet/unfinished.h"
#include "tables/links.h"

struct packet_socket {
    int sender;   /* The driver owns this socket. It is -1 under any other driver. */
    int receiver; /* This is our own socket, or -1. */
    uint8_t *ring;
    uint64_t drops;

    /* Only the worker that polls the port uses the rest. */
    unsigned slot;
    bool is_inside_frame; /* The last burst ended before the frame's last piece. */
    struct unfinished frame;
};

/*
 * Call this after each probe, on the same thread. It records the driver's socket if the port is an AF_PACKET
 * one.
 */
void packet_socket_claim(struct packet_socket *socket);

static inline bool packet_socket_exists(const struct packet_socket *socket)
{
    return socket->sender >= 0;
}

/* Returns 0 or a negative errno. The caller must call packet_socket_close() in either case. */
int packet_socket_open(struct packet_socket *own, unsigned interface_index);
void packet_socket_close(const struct packet_socket *socket);

/* Works like rte_eth_rx_burst(), for up to BURST_MAX frames. Drops are put down to `link`, or NULL. */
unsigned packet_socket_receive(struct packet_socket *socket, const struct link *link,
                               struct rte_mbuf **frames);

/* Returns the MTU of the kernel's interface, or 0. The driver itself always reports 1500. */
unsigned packet_socket_mtu(const struct packet_socket *socket, unsigned interface_index);

/* Returns whether the kernel's interface is gone. A new one of the same name would need new sockets. */
bool packet_socket_is_orphaned(const struct packet_socket *socket);

/* Makes an ethtool request of the kernel's interface. Returns 0 or a negative errno. */
int packet_socket_ethtool(const struct packet_socket *socket, void *command);

/*
 * Counts the frames that found the ring full, or that Linux could not describe in a virtio header, such as
 * unsegmented SCTP.
 */
uint64_t packet_socket_drops(struct packet_socket *socket);

/*
 * Setting an interface down leaves errors on its sockets. Unless they are cleared, they keep waking the
 * worker and make a send fail.
 */
void packet_socket_clear_errors(int receiver, void *socket);

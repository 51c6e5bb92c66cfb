/*
 * What DPDK's AF_PACKET driver, which serves any NIC through its kernel interface, leaves for us to do. That
 * includes all receiving, since the driver neither learns which frames are unfinished nor has room for those
 * that are not segmented yet.
 */
#pragma once

#include "ethernet/unfinished.h"
#include "packet/packet.h"

struct packet_socket {
    int sender;   /* the driver's, which owns it; -1 under any other driver */
    int receiver; /* ours, or -1 */
    uint8_t *ring;
    uint64_t drops;

    /* The poller's. */
    unsigned slot;
    bool is_inside_frame; /* a burst has ended before the last of its pieces */
    struct unfinished frame;
};

/* Notes the socket that this thread's last probe has opened, if that was the AF_PACKET driver's. */
void packet_socket_claim(struct packet_socket *socket);

static inline bool packet_socket_exists(const struct packet_socket *socket)
{
    return socket->sender >= 0;
}

/* Returns 0 or a negative errno. Either way it must be closed. */
int packet_socket_open(struct packet_socket *own, unsigned interface_index);
void packet_socket_close(const struct packet_socket *socket);

/* As rte_eth_rx_burst(), for up to BURST_MAX frames. */
unsigned packet_socket_receive(struct packet_socket *socket, struct rte_mbuf **frames);

/* That of the kernel's interface, or 0. The driver reports 1500 whatever its rings can carry. */
unsigned packet_socket_mtu(const struct packet_socket *socket, unsigned interface_index);

/* Frames that found the ring full, or that Linux could not describe to us, such as unsegmented SCTP. */
uint64_t packet_socket_drops(struct packet_socket *socket);

/* An interface that was set down leaves errors behind, which would wake its worker for ever and fail a send.
 */
void packet_socket_clear_errors(int receiver, void *socket);

/* An Ethernet port under DPDK. Opening and closing are for the main thread. */
#pragma once

#include "base/packet.h"

enum { ETHERNET_BACKLOG_MAX = 512 };

struct ethernet_port {
    uint16_t id;
    uint16_t max_mtu;
    bool has_interrupts;
    const char *driver;

    /* The worker's: frames that the NIC has not taken yet. */
    unsigned backlog_count;
    uint64_t flush_count;
    struct rte_mbuf *backlog[ETHERNET_BACKLOG_MAX];
};

/* `device` is DPDK's device argument. NULL on failure. */
struct ethernet_port *ethernet_open(const char *device, struct rte_ether_addr *mac);
void ethernet_close(struct ethernet_port *port);

/* Whether the port has a link, and at what speed if that is known. */
bool ethernet_link_state(const struct ethernet_port *port, uint32_t *speed_mbps);

/* Frames that the NIC lost before we saw them: for want of a buffer or a slot, or with errors. */
uint64_t ethernet_frames_lost(const struct ethernet_port *port);

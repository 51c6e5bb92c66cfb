/*
 * Opens, configures and closes Ethernet ports under DPDK. The links of all VLANs on a
 * port share it.
 */
#pragma once

#include <rte_epoll.h>
#include <rte_spinlock.h>

#include "base/workers.h"
#include "ethernet/balance.h"
#include "ethernet/drivers.h"
#include "ethernet/fair_queue.h"
#include "ethernet/packet_socket.h"
#include "tables/links.h"

/* Both stay well below the size of the NIC's send ring, so that an idle NIC takes a whole backlog. */
enum { ETHERNET_BACKLOG_MAX = BURST_MAX, ETHERNET_GATHERED_MAX = 2 * BURST_MAX };

/* This says why idle workers poll a port, instead of sleeping until its interrupts wake them. */
enum polling {
    NOT_POLLED,
    POLLED_DRIVER,
    POLLED_UIO,
    POLLED_BOND,
    POLLED_VECTORS, /* The NIC has no interrupt of its own for each queue. */
    POLLED_MISSED,  /* A queue's interrupts have failed to come. */
};

/* PAUSE_RX only obeys pause frames, and PAUSE_TX only sends them. PAUSE_AUTO leaves it to the driver. */
enum pause { PAUSE_OFF, PAUSE_RX, PAUSE_TX, PAUSE_ON, PAUSE_AUTO };

/* ethernet/pause.c records here what a device had before it was changed. */
struct first_pause {
    bool is_known;
    struct rte_eth_fc_conf settings;
};

/* worker/sleep.c keeps this record of a queue's interrupts. */
struct wakeups {
    uint64_t count, frames_before_sleep;
    uint8_t missed_in_a_row;
    bool was_silent; /* The worker has just slept for long, and this queue did not wake it. */
};

/* Each worker has one of these on every port. */
struct __rte_cache_aligned ethernet_queue {
    /*
     * The backlog holds frames that the NIC has not taken yet. While the NIC is behind, the limit is 0 and
     * new frames go to `waiting`.
     */
    unsigned backlog_count, backlog_limit;
    uint64_t flush_count, frames_received, frames_sent;
    struct ethernet_port *port;
    rte_spinlock_t *send_lock; /* This is NULL unless workers have to share the NIC's queues. */
    struct balance *balance;   /* This is NULL unless the port is an LACP bond. */
    uint16_t port_id, number;  /* `number` selects the NIC's receive and send queue. */
    bool receives, has_interrupts, has_socket;
    bool has_standby; /* The port is an active-backup bond. */
    struct rte_mbuf *backlog[ETHERNET_GATHERED_MAX];
    struct fair_queue waiting;
    struct wakeups wakeups;
    uint64_t frames_sent_at_check;
    unsigned stalled_checks; /* In this many checks in a row, frames waited and the NIC had taken none. */
    uint16_t link_count;     /* This counts the port's links that the worker has added. */
};

struct ethernet_port {
    uint16_t id;
    uint16_t max_mtu;
    uint16_t queue_count;
    const char *driver;
    const struct driver_traits *traits; /* A bond has those of its members. */
    _Atomic enum polling polling;
    const char *failure; /* Once this is set, the port stays down until it is closed. */
    struct rte_ether_addr mac;
    uint8_t poller;
    unsigned link_count;
    struct bond bond;
    struct balance *balances; /* An LACP bond has one for each worker. */
    uint64_t next_stall_check;
    enum pause pause;
    int pause_error; /* This is the errno with which a device has refused `pause`, or 0. */
    struct first_pause first_pause[BOND_MEMBER_MAX];
    struct packet_socket socket; /* Only AF_PACKET ports use this. They have one queue. */
    struct rte_epoll_event socket_wakeup;
    _Atomic(struct link *) by_vlan[RTE_ETHER_MAX_VLAN_ID + 1]; /* The first is the untagged link. */
    rte_spinlock_t send_locks[WORKER_MAX];
    struct ethernet_queue queues[]; /* There is one for each worker. */
};

/* A port's devices are the members of a bond, or else the port itself. */
static inline unsigned ethernet_device_count(const struct ethernet_port *port)
{
    return port->bond.member_count ?: 1;
}

static inline uint16_t ethernet_device_id(const struct ethernet_port *port, unsigned device)
{
    return port->bond.member_count > 0 ? port->bond.members[device] : port->id;
}

struct ethernet_options {
    const char *device; /* This is DPDK's device argument, or names a bond as in bond.h. */
    const char
        *probes[BOND_MEMBER_MAX]; /* DPDK probes these in place of the devices, unless they are NULL. */
    bool is_under_uio;
    uint8_t poller;
};

/*
 * These two can take seconds. They touch no table, so any thread may call them, but only one at a time.
 * ethernet_open() returns NULL if it fails.
 */
struct ethernet_port *ethernet_open(const struct ethernet_options *options);
void ethernet_close(struct ethernet_port *port);

/* Returns the port if a link already has that device, or else NULL. */
struct ethernet_port *ethernet_find(const char *device);

/* These raise and lower the port's `link_count`. */
int ethernet_attach(struct link *link, struct ethernet_port *port);
void ethernet_detach(struct ethernet_port *port, uint16_t vlan);

/* Starts or stops delivering the VLAN's frames to the link. */
void ethernet_set_listed(struct link *link, bool is_listed);

/* Returns whether the port is up. The speed is 0 if it is unknown. */
bool ethernet_link_state(const struct ethernet_port *port, uint32_t *speed_mbps);

/* Returns a number that changes whenever the failure, the polling or the state of a bond's member does. */
unsigned ethernet_summary(const struct ethernet_port *port);

/* Counts the frames that the NIC lost before the dataplane saw them, through errors or lack of room. */
uint64_t ethernet_frames_lost(struct ethernet_port *port);

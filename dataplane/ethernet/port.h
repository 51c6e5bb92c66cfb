/* An Ethernet port under DPDK, shared by the links of its VLANs. Opening and closing are for the main thread.
 */
#pragma once

#include <rte_epoll.h>
#include <rte_spinlock.h>

#include "base/workers.h"
#include "ethernet/bond.h"
#include "ethernet/fair_queue.h"
#include "ethernet/packet_socket.h"
#include "tables/links.h"

enum { ETHERNET_BACKLOG_MAX = BURST_MAX };

/* One worker's share of a port. */
struct __rte_cache_aligned ethernet_queue {
    /* Frames that the NIC has not taken yet. While it is behind, the limit is 0 and new ones go to `waiting`.
     */
    unsigned backlog_count, backlog_limit;
    uint64_t flush_count;
    struct ethernet_port *port;
    rte_spinlock_t *send_lock; /* NULL unless the NIC has fewer queues than we have workers */
    uint16_t port_id, number;  /* of the NIC's receive and send queues */
    bool receives, has_interrupts, has_socket;
    uint8_t link_count; /* of those that this worker has taken on */
    struct rte_mbuf *backlog[ETHERNET_BACKLOG_MAX];
    struct fair_queue waiting;
};

struct ethernet_port {
    uint16_t id;
    uint16_t max_mtu;
    uint16_t queue_count;
    const char *driver;
    struct rte_ether_addr mac;
    uint8_t poller;
    unsigned link_count;
    struct bond bond;
    struct packet_socket socket; /* under AF_PACKET, which has one queue */
    struct rte_epoll_event socket_wakeup;
    /* Changed only inside workers_each(). The untagged link is the first. */
    unsigned vlan_count;
    struct link *by_vlan[RTE_ETHER_MAX_VLAN_ID + 1];
    rte_spinlock_t send_locks[WORKER_MAX];
    struct ethernet_queue queues[]; /* by worker */
};

/* Completes the link, and opens `link->device`, which is DPDK's device argument, unless another link has. */
int ethernet_open(struct link *link);
/* The last link closes the port. */
void ethernet_close(const struct link *link);

/* Has the workers sort the VLAN's frames to the link, or no longer. While they stand still. */
void ethernet_set_listed(struct link *link, bool is_listed);

/* Whether the port has a link, and at what speed if that is known. */
bool ethernet_link_state(const struct ethernet_port *port, uint32_t *speed_mbps);

/* A number that changes with the state of a bond's members. */
unsigned ethernet_bond_state(const struct ethernet_port *port);

/* Frames that the NIC lost before we saw them: for want of a buffer or a slot, or with errors. */
uint64_t ethernet_frames_lost(struct ethernet_port *port);

#include "ethernet/port.h"

#include <rte_ethdev.h>
#include <rte_malloc.h>

#include "base/failure.h"
#include "ethernet/device.h"
#include "ethernet/heartbeat.h"
#include "ethernet/pause.h"
#include "ethernet/queues.h"

/* The send ring is short, because the fair queue cannot reorder frames that are already in it. */
enum { RECEIVE_SLOTS = 1024, SEND_SLOTS = 256 };

static void release_members(struct bond *bond)
{
    while (bond->member_count > 0)
        device_close(bond->members[--bond->member_count]);
}

static int probe_bond(struct bond *bond, const char *devices, const char *const *probes)
{
    char copy[sizeof(links->device)], *rest = copy;
    int id = 0;

    snprintf(copy, sizeof(copy), "%s", devices);
    for (const char *device; id >= 0 && (device = strsep(&rest, "+"));) {
        id = bond->member_count < BOND_MEMBER_MAX ? device_open(device, probes[bond->member_count] ?: device)
                                                  : FAIL("a bond has too many ports");
        if (id >= 0)
            bond->members[bond->member_count++] = id;
    }
    id = id < 0 ? id : bond_create(bond);
    if (id < 0)
        release_members(bond);
    else
        device_adopt(id);
    return id;
}

/* RSS hashes UDP by addresses alone, so that fragments stay in order with the rest of their flow. */
static uint64_t flow_hash(const struct ethernet_port *port, const struct rte_eth_dev_info *info)
{
    uint64_t wanted = RTE_ETH_RSS_IP | RTE_ETH_RSS_NONFRAG_IPV4_TCP | RTE_ETH_RSS_NONFRAG_IPV6_TCP;

    if (port->traits->hashes_udp_by_ports)
        wanted |= RTE_ETH_RSS_NONFRAG_IPV4_UDP | RTE_ETH_RSS_NONFRAG_IPV6_UDP;
    return wanted & info->flow_type_rss_offloads;
}

static int start(const struct ethernet_port *port, const struct rte_eth_dev_info *info)
{
    bool uses_rss = port->queue_count > 1;
    uint64_t scatter = port->traits->shuns_scatter ? 0 : RTE_ETH_RX_OFFLOAD_SCATTER;
    uint64_t vlan_filter = port->traits->needs_vlans_named ? RTE_ETH_RX_OFFLOAD_VLAN_FILTER : 0;
    /* LRO stays off. Scatter is on for frames that something upstream has merged anyway. */
    struct rte_eth_conf config = {
        .rxmode = {.mq_mode = uses_rss ? RTE_ETH_MQ_RX_RSS : RTE_ETH_MQ_RX_NONE,
                   .mtu = port->max_mtu,
                   .offloads = info->rx_offload_capa & (scatter | vlan_filter)},
        /* On one node, each frame that we send is one unshared buffer from one pool, so the driver need not
           check. */
        .txmode.offloads = node_count == 1 ? info->tx_offload_capa & RTE_ETH_TX_OFFLOAD_MBUF_FAST_FREE : 0,
        .rx_adv_conf.rss_conf.rss_hf = uses_rss ? flow_hash(port, info) : 0,
        .intr_conf.rxq = port->polling == NOT_POLLED,
    };
    uint16_t receive_slots = RECEIVE_SLOTS / (port->traits->has_two_rings ? 2 : 1), send_slots = SEND_SLOTS;
    unsigned socket = rte_eth_dev_socket_id(port->id);
    int error = rte_eth_dev_configure(port->id, port->queue_count, port->queue_count, &config)
                    ?: rte_eth_dev_adjust_nb_rx_tx_desc(port->id, &receive_slots, &send_slots);

    if (!error && port->traits->needs_set_mtu && port->bond.member_count == 0)
        error = rte_eth_dev_set_mtu(port->id, port->max_mtu);
    for (uint16_t queue = 0; queue < port->queue_count && !error; queue++)
        error =
            rte_eth_rx_queue_setup(port->id, queue, receive_slots, socket, NULL, queues_pool_of(port, queue))
                ?: rte_eth_tx_queue_setup(port->id, queue, send_slots, socket, NULL);
    return error ?: rte_eth_dev_start(port->id);
}

/*
 * DPDK reports success when a second worker asks to be woken by a descriptor that the first already has, and
 * then wakes only the first. So the descriptors are compared here.
 */
static bool has_vector_for_each_queue(const struct ethernet_port *port)
{
    int descriptors[WORKER_MAX];

    for (uint16_t queue = 0; queue < port->queue_count; queue++) {
        descriptors[queue] = rte_eth_dev_rx_intr_ctl_q_get_fd(port->id, queue);
        if (descriptors[queue] < 0)
            return false;
        for (uint16_t earlier = 0; earlier < queue; earlier++)
            if (descriptors[earlier] == descriptors[queue])
                return false;
    }
    return true;
}

static enum polling reason_to_poll(const struct ethernet_port *port, bool is_under_uio)
{
    if (port->bond.member_count > 0)
        return POLLED_BOND;
    if (!port->traits->wakes_workers)
        return POLLED_DRIVER;
    /* UIO has one descriptor for the whole card, which DPDK's own interrupt thread reads too. */
    return is_under_uio ? POLLED_UIO : NOT_POLLED;
}

/*
 * A polled port must not be configured for interrupts, because Intel's cards then wait for one before they
 * hand over a lone frame.
 */
static int start_with_interrupts_or_without(struct ethernet_port *port, const struct rte_eth_dev_info *info)
{
    if (port->polling == NOT_POLLED) {
        if (start(port, info) == 0 &&
            (packet_socket_exists(&port->socket) || has_vector_for_each_queue(port)))
            return 0;
        rte_eth_dev_stop(port->id);
        port->polling = POLLED_VECTORS;
    }
    return start(port, info);
}

static uint16_t largest_mtu(const struct rte_eth_dev_info *info)
{
    uint32_t by_frame = info->max_rx_pktlen - RTE_ETHER_HDR_LEN - RTE_ETHER_CRC_LEN;

    return RTE_MIN(RTE_MIN(by_frame, (uint32_t)info->max_mtu), (uint32_t)ETHERNET_MTU_MAX);
}

/* There are as many receive queues as send queues, because virtio enables them in pairs. */
static uint16_t count_queues(const struct ethernet_port *port, const struct rte_eth_dev_info *info)
{
    unsigned most = RTE_MIN(info->max_rx_queues, info->max_tx_queues);
    unsigned count = flow_hash(port, info) ? RTE_MIN(worker_count, most) : 1;

    return port->traits->needs_power_of_two ? rte_align32prevpow2(count) : count;
}

/* A virtual function learns only by trying what its host allows. Returns false if nothing is left to give up.
 */
static bool ask_for_less(struct ethernet_port *port)
{
    if (port->traits->overstates_queues && port->queue_count > 1)
        port->queue_count = rte_align32prevpow2(port->queue_count - 1);
    else if (port->traits->overstates_mtu && port->max_mtu > RTE_ETHER_MTU)
        port->max_mtu = RTE_ETHER_MTU;
    else
        return false;
    return true;
}

static int set_up(struct ethernet_port *port, bool is_under_uio)
{
    struct rte_eth_dev_info info;
    int error = rte_eth_dev_info_get(port->id, &info);

    if (error)
        return error;
    if (port->bond.uses_lacp)
        port->balances = rte_calloc("balances", worker_count, sizeof(*port->balances), 0);
    if (port->bond.uses_lacp && !port->balances)
        return -ENOMEM;
    port->driver = info.driver_name;
    bond_correct_info(&port->bond, &info);
    port->traits = driver_traits(info.driver_name);
    port->polling = reason_to_poll(port, is_under_uio);
    port->max_mtu = largest_mtu(&info);
    port->queue_count = count_queues(port, &info);
    while ((error = start_with_interrupts_or_without(port, &info)) && ask_for_less(port))
        rte_eth_dev_stop(port->id);
    if (error)
        return error;
    for (unsigned device = 0; device < ethernet_device_count(port); device++)
        device_forget_resets(ethernet_device_id(port, device));
    queues_share_out(port);
    queues_keep_near(port);
    if (packet_socket_exists(&port->socket)) {
        port->max_mtu = RTE_MIN(packet_socket_mtu(&port->socket, info.if_index), (unsigned)ETHERNET_MTU_MAX);
        error = packet_socket_open(&port->socket, info.if_index);
        if (error)
            return error;
    }

    /* ND needs the twin's multicast groups. The port takes all groups, and Linux filters out the others. */
    if (rte_eth_allmulticast_enable(port->id) != 0)
        rte_eth_promiscuous_enable(port->id);
    /* At each failover, an active-backup bond gives the new port its own setting. */
    if (port->bond.member_count > 0 && !port->bond.uses_lacp)
        rte_eth_promiscuous_enable(port->id);
    /* A member starts to get the bond's frames some time before it takes on the bond's MAC. */
    for (unsigned member = 0; member < port->bond.member_count; member++)
        rte_eth_promiscuous_enable(port->bond.members[member]);
    return heartbeat_start(&port->bond) ?: rte_eth_macaddr_get(port->id, &port->mac);
}

void ethernet_close(struct ethernet_port *port)
{
    heartbeat_stop(&port->bond);
    pause_set(port, PAUSE_AUTO); /* A NIC that keeps its kernel driver would keep our setting too. */
    packet_socket_close(&port->socket);
    device_close(port->id);
    release_members(&port->bond);
    rte_free(port->balances);
    rte_free(port);
}

struct ethernet_port *ethernet_open(const struct ethernet_options *options)
{
    struct ethernet_port *port =
        rte_zmalloc("ethernet", sizeof(*port) + worker_count * sizeof(*port->queues), 0);

    if (!port) {
        failure_set("no hugepage memory is left");
        return NULL;
    }

    const char *members = bond_parse(&port->bond, options->device);
    int id = members ? probe_bond(&port->bond, members, options->probes)
                     : device_open(options->device, options->probes[0] ?: options->device);
    packet_socket_claim(&port->socket);
    if (id < 0) {
        rte_free(port);
        return NULL;
    }
    port->id = id;
    port->pause = PAUSE_AUTO;
    port->poller = options->poller;

    int error = set_up(port, options->is_under_uio);
    if (!error)
        return port;
    ethernet_close(port);
    failure_set("cannot start %s: %s", options->device, rte_strerror(-error));
    return NULL;
}

struct ethernet_port *ethernet_find(const char *device)
{
    LINK_FOREACH (link)
        if (link->kind == LINK_ETHERNET && strcmp(link->device, device) == 0)
            return link->ethernet;
    return NULL;
}

int ethernet_attach(struct link *link, struct ethernet_port *port)
{
    if (port->by_vlan[link->vlan])
        return FAIL("%s has that port and VLAN already", port->by_vlan[link->vlan]->name);
    if (link->vlan && port->traits->filters_vlans && port->bond.member_count == 0)
        rte_eth_promiscuous_enable(port->id);
    if (link->vlan && port->traits->needs_vlans_named &&
        rte_eth_dev_vlan_filter(port->id, link->vlan, true) != 0)
        return FAIL("the host refuses VLAN %u to this virtual function: remove the VLAN that it sets for it",
                    link->vlan);
    port->link_count++;
    link->ethernet = port;
    link->mac = port->mac;
    link->poller = port->poller;
    link->lacks_rss = port->queue_count == 1;
    return 0;
}

void ethernet_detach(struct ethernet_port *port, uint16_t vlan)
{
    if (vlan && port->traits->needs_vlans_named)
        rte_eth_dev_vlan_filter(port->id, vlan, false);
    port->link_count--;
}

void ethernet_set_listed(struct link *link, bool is_listed)
{
    link->ethernet->by_vlan[link->vlan] = is_listed ? link : NULL;
}

unsigned ethernet_summary(const struct ethernet_port *port)
{
    unsigned states = port->polling << 1 | (port->failure != NULL);

    for (unsigned member = 0; member < port->bond.member_count; member++)
        states = states << 3 | bond_member_state(&port->bond, port->id, member);
    return states;
}

static bool can_send(const struct ethernet_port *port)
{
    for (unsigned member = 0; member < port->bond.member_count; member++)
        if (bond_member_state(&port->bond, port->id, member) == MEMBER_ACTIVE)
            return true;
    return port->bond.member_count == 0;
}

bool ethernet_link_state(const struct ethernet_port *port, uint32_t *speed_mbps)
{
    struct rte_eth_link state;
    bool up = !port->failure && rte_eth_link_get_nowait(port->id, &state) == 0 &&
              state.link_status == RTE_ETH_LINK_UP && can_send(port);

    /* A bond adds up its members' speeds, even the value that means "unknown". */
    *speed_mbps =
        up && state.link_speed <= RTE_ETH_SPEED_NUM_UNKNOWN - BOND_MEMBER_MAX ? state.link_speed : 0;
    return up;
}

uint64_t ethernet_frames_lost(struct ethernet_port *port)
{
    struct rte_eth_stats stats;

    if (packet_socket_exists(&port->socket))
        return packet_socket_drops(&port->socket);
    return !port->failure && rte_eth_stats_get(port->id, &stats) == 0 ? stats.imissed + stats.ierrors : 0;
}

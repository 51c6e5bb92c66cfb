#include "ethernet/port.h"

#include <rte_dev.h>
#include <rte_ethdev.h>
#include <rte_malloc.h>

#include "base/failure.h"

enum { DESCRIPTORS = 1024 };

static bool is_open[RTE_MAX_ETHPORTS];

/* Probing adds ports to DPDK's list, so ours is the one that no link has yet. */
static int probe(const char *device)
{
    int error = rte_dev_probe(device);
    uint16_t id;

    if (error == -EEXIST)
        return FAIL("%s is used by another link", device);
    if (error)
        return FAIL("DPDK cannot drive %s (%s): is it a supported NIC, bound to vfio-pci?", device,
                    rte_strerror(-error));
    RTE_ETH_FOREACH_DEV (id) {
        if (!is_open[id])
            return id;
    }
    return FAIL("%s has no Ethernet port", device);
}

static int start(struct ethernet_port *port, const struct rte_eth_dev_info *info)
{
    /* LRO stays off. Scatter is for frames that something upstream has merged all the same. */
    struct rte_eth_conf config = {
        .rxmode = {.mtu = port->max_mtu, .offloads = info->rx_offload_capa & RTE_ETH_RX_OFFLOAD_SCATTER},
        .intr_conf.rxq = port->has_interrupts,
    };
    uint16_t receive_slots = DESCRIPTORS, send_slots = DESCRIPTORS;
    unsigned socket = rte_eth_dev_socket_id(port->id);

    return rte_eth_dev_configure(port->id, 1, 1, &config)
               ?: rte_eth_dev_adjust_nb_rx_tx_desc(port->id, &receive_slots, &send_slots)
               ?: rte_eth_rx_queue_setup(port->id, 0, receive_slots, socket, NULL, pools.heads)
               ?: rte_eth_tx_queue_setup(port->id, 0, send_slots, socket, NULL)
               ?: rte_eth_dev_start(port->id);
}

static uint16_t largest_mtu(const struct rte_eth_dev_info *info)
{
    uint32_t by_frame = info->max_rx_pktlen - RTE_ETHER_HDR_LEN - RTE_ETHER_CRC_LEN;

    return RTE_MIN(RTE_MIN(by_frame, (uint32_t)info->max_mtu), (uint32_t)ETHERNET_MTU_MAX);
}

static int set_up(struct ethernet_port *port, struct rte_ether_addr *mac)
{
    struct rte_eth_dev_info info;
    int error = rte_eth_dev_info_get(port->id, &info);

    if (error)
        return error;
    port->driver = info.driver_name;
    port->max_mtu = largest_mtu(&info);
    port->has_interrupts = true;
    if (start(port, &info) != 0) {
        port->has_interrupts = false;
        error = start(port, &info);
    }
    if (error)
        return error;

    /* ND needs the twin's groups, and Linux filters out the rest. */
    if (rte_eth_allmulticast_enable(port->id) != 0)
        rte_eth_promiscuous_enable(port->id);
    return rte_eth_macaddr_get(port->id, mac);
}

struct ethernet_port *ethernet_open(const char *device, struct rte_ether_addr *mac)
{
    struct ethernet_port *port = rte_zmalloc("ethernet", sizeof(*port), 0);
    int id = port ? probe(device) : FAIL("no hugepage memory is left");

    if (id < 0) {
        rte_free(port);
        return NULL;
    }
    port->id = id;
    is_open[id] = true;

    int error = set_up(port, mac);
    if (error) {
        failure_set("cannot start %s: %s", device, rte_strerror(-error));
        ethernet_close(port);
        return NULL;
    }
    return port;
}

void ethernet_close(struct ethernet_port *port)
{
    struct rte_eth_dev_info info;
    bool has_device = rte_eth_dev_info_get(port->id, &info) == 0;

    rte_eth_dev_stop(port->id);
    rte_eth_dev_close(port->id);
    /* Unless the card's other port is in use, let go of it so that it can be bound elsewhere. */
    if (has_device && rte_eth_find_next_of(0, info.device) == RTE_MAX_ETHPORTS)
        rte_dev_remove(info.device);
    is_open[port->id] = false;
    rte_free(port);
}

bool ethernet_link_state(const struct ethernet_port *port, uint32_t *speed_mbps)
{
    struct rte_eth_link state;
    bool up = rte_eth_link_get_nowait(port->id, &state) == 0 && state.link_status == RTE_ETH_LINK_UP;

    *speed_mbps = up && state.link_speed != RTE_ETH_SPEED_NUM_UNKNOWN ? state.link_speed : 0;
    return up;
}

uint64_t ethernet_frames_lost(const struct ethernet_port *port)
{
    struct rte_eth_stats stats;

    return rte_eth_stats_get(port->id, &stats) == 0 ? stats.imissed + stats.ierrors : 0;
}

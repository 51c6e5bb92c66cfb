#include "ethernet/pause.h"

#include <linux/ethtool.h>

static_assert(PAUSE_OFF == (int)RTE_ETH_FC_NONE && PAUSE_RX == (int)RTE_ETH_FC_RX_PAUSE &&
                  PAUSE_TX == (int)RTE_ETH_FC_TX_PAUSE && PAUSE_ON == (int)RTE_ETH_FC_FULL,
              "a setting is DPDK's mode, which has a bit for each direction");

static int read_settings(const struct ethernet_port *port, unsigned device, struct rte_eth_fc_conf *settings)
{
    struct ethtool_pauseparam kernel = {.cmd = ETHTOOL_GPAUSEPARAM};

    if (!packet_socket_exists(&port->socket))
        return rte_eth_dev_flow_ctrl_get(ethernet_device_id(port, device), settings);

    int error = packet_socket_ethtool(&port->socket, &kernel);
    *settings =
        (struct rte_eth_fc_conf){.mode = (kernel.rx_pause ? PAUSE_RX : 0) | (kernel.tx_pause ? PAUSE_TX : 0),
                                 .autoneg = kernel.autoneg != 0};
    return error;
}

static int write_settings(const struct ethernet_port *port, unsigned device, struct rte_eth_fc_conf settings)
{
    struct ethtool_pauseparam kernel = {ETHTOOL_SPAUSEPARAM, settings.autoneg,
                                        (settings.mode & PAUSE_RX) != 0, (settings.mode & PAUSE_TX) != 0};

    return packet_socket_exists(&port->socket)
               ? packet_socket_ethtool(&port->socket, &kernel)
               : rte_eth_dev_flow_ctrl_set(ethernet_device_id(port, device), &settings);
}

enum pause pause_in_force(const struct ethernet_port *port, unsigned device)
{
    struct rte_eth_fc_conf settings;

    return read_settings(port, device, &settings) == 0 ? (enum pause)settings.mode : PAUSE_AUTO;
}

static int set_device(struct ethernet_port *port, unsigned device, enum pause wanted)
{
    struct first_pause *first = &port->first_pause[device];

    if (wanted == PAUSE_AUTO) {
        bool was_changed = first->is_known;

        first->is_known = false;
        return was_changed ? write_settings(port, device, first->settings) : 0;
    }

    int error = first->is_known ? 0 : read_settings(port, device, &first->settings);
    if (error)
        return error;
    first->is_known = true;

    /* The setting is forced rather than negotiated, except on igb, which allows that only at a fixed speed.
     */
    struct rte_eth_fc_conf settings = first->settings;
    settings.mode = (enum rte_eth_fc_mode)wanted;
    settings.autoneg = false;
    error = write_settings(port, device, settings);
    settings.autoneg = true;
    return error && first->settings.autoneg ? write_settings(port, device, settings) : error;
}

void pause_set(struct ethernet_port *port, enum pause wanted)
{
    int error = 0;

    for (unsigned device = 0; device < ethernet_device_count(port); device++)
        if (!port->bond.failures[device])
            error = set_device(port, device, wanted) ?: error;
    port->pause = wanted;
    port->pause_error = wanted == PAUSE_AUTO ? 0 : -error;
}

/*
 * Gives the in-memory port flow control, which starts out on and negotiated. Like the real drivers, ice has
 * none, igb insists on negotiating, and any of them refuses a request that has lost its watermarks.
 */
#include "ethernet_cards.h"

enum { HIGH_WATER = 128 };

/* The settings outlive the port, as they do on a card that keeps its kernel driver. */
static struct rte_eth_fc_conf ports[] = {
    {.high_water = HIGH_WATER, .mode = RTE_ETH_FC_FULL, .autoneg = true},
    {.high_water = HIGH_WATER, .mode = RTE_ETH_FC_FULL, .autoneg = true}};

int rte_eth_dev_flow_ctrl_get(uint16_t port, struct rte_eth_fc_conf *settings)
{
    if (ethernet_is_real(port) || card_has_driver("net_ice"))
        return -ENOTSUP;
    *settings = ports[card_port_number(port)];
    return 0;
}

/* A negotiation with the in-memory switch always ends with pause on, except on igb. */
int rte_eth_dev_flow_ctrl_set(uint16_t port, struct rte_eth_fc_conf *settings)
{
    bool is_igb = card_has_driver("net_e1000_igb");

    if (ethernet_is_real(port) || card_has_driver("net_ice") || (is_igb && !settings->autoneg))
        return -ENOTSUP;
    if (settings->high_water != HIGH_WATER)
        return -EINVAL;
    ports[card_port_number(port)] = *settings;
    if (settings->autoneg && !is_igb)
        ports[card_port_number(port)].mode = RTE_ETH_FC_FULL;
    return 0;
}

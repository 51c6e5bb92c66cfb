#include "ethernet.h"

#include <dlfcn.h>

#define REAL(function) ((__typeof__(&(function)))dlsym(RTLD_NEXT, #function))

static struct rte_mempool *pools[RTE_MAX_ETHPORTS];
static void *wires[RTE_MAX_ETHPORTS];

int rte_eth_rx_queue_setup(uint16_t port, uint16_t queue, uint16_t slots, unsigned socket,
                           const struct rte_eth_rxconf *config, struct rte_mempool *pool)
{
    pools[port] = pool;
    return REAL(rte_eth_rx_queue_setup)(port, queue, slots, socket, config, pool);
}

int rte_eth_dev_start(uint16_t port)
{
    struct rte_eth_fp_ops *operations = &rte_eth_fp_ops[port];
    int error = REAL(rte_eth_dev_start)(port);

    if (error)
        return error;
    wires[port] = ethernet_wire_open(port, pools[port]);
    operations->rxq.data = operations->txq.data = &wires[port];
    operations->rx_pkt_burst = ethernet_wire_receive;
    operations->tx_pkt_burst = ethernet_wire_send;
    return 0;
}

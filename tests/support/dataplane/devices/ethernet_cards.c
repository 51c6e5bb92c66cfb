/* Gives the in-memory port the name, the limits and the mishaps of a real card. */
#include "ethernet_cards.h"

#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

#include <rte_dev.h>

/* This address has a ConnectX-3. Its two ports are the null devices with this prefix. */
#define DUAL_CARD "0000:05:00.0"
#define DUAL_PORT "net_null_port"

static const char *driver(void)
{
    return getenv("ETHERNET_DRIVER") ?: "net_ice";
}

bool card_has_driver(const char *name)
{
    return strcmp(driver(), name) == 0;
}

void ethernet_card_describe(struct rte_eth_dev_info *info)
{
    info->driver_name = driver();
}

int card_check_queues(uint16_t count)
{
    bool is_fussy = card_has_driver("net_vmxnet3") || card_has_driver("net_ixgbe_vf");

    if (card_has_driver("net_iavf") && count > 2)
        return -EPERM; /* Its host gives it only two. */
    return is_fussy && !rte_is_power_of_2(count) ? -EINVAL : 0;
}

/* ETHERNET_NO_JUMBO puts a virtual function on a host whose port has no jumbo frames. */
int rte_eth_dev_set_mtu(uint16_t port, uint16_t mtu)
{
    if (getenv("ETHERNET_NO_JUMBO") && mtu > RTE_ETHER_MTU)
        return -EINVAL;
    return REAL(rte_eth_dev_set_mtu)(port, mtu);
}

/* The host lets a virtual function have only this VLAN. */
int rte_eth_dev_vlan_filter(uint16_t port, uint16_t vlan, int is_on)
{
    return vlan == 7 ? 0 : -EIO;
}

/* If the test has made this FIFO, a start lasts until the test has opened it and closed it again. */
static void wait_for_test(void)
{
    char file[PATH_MAX];

    snprintf(file, sizeof(file), "%s/ethernet-starting", getenv("RUNTIME_DIRECTORY") ?: "");

    int fifo = open(file, O_RDONLY);
    if (fifo < 0)
        return;
    while (read(fifo, file, sizeof(file)) > 0)
        ;
    close(fifo);
}

int ethernet_card_start(uint16_t port)
{
    wait_for_test();
    return 0;
}

unsigned card_port_number(uint16_t port)
{
    char name[RTE_ETH_NAME_MAX_LEN] = "0";

    REAL(rte_eth_dev_get_name_by_port)(port, name);
    return name[strlen(name) - 1] == '1';
}

/* The ConnectX-3 */

static struct rte_device *dual_ports[2];

/* Like mlx4, this probes the card only once, and makes only the ports that the arguments name. */
int rte_dev_probe(const char *arguments)
{
    static const char *const options[] = {",port=0", ",port=1"}, *const names[] = {DUAL_PORT "0",
                                                                                   DUAL_PORT "1"};

    if (strncmp(arguments, DUAL_CARD, strlen(DUAL_CARD)) != 0)
        return REAL(rte_dev_probe)(arguments);
    if (dual_ports[0] || dual_ports[1])
        return -EEXIST;
    for (unsigned number = 0; number < 2; number++) {
        struct rte_eth_dev_info info;
        uint16_t port;

        if (strstr(arguments, options[number]) && REAL(rte_dev_probe)(names[number]) == 0 &&
            rte_eth_dev_get_port_by_name(names[number], &port) == 0 && rte_eth_dev_info_get(port, &info) == 0)
            dual_ports[number] = info.device;
    }
    return 0;
}

int rte_dev_remove(struct rte_device *device)
{
    if (device != dual_ports[0] && device != dual_ports[1])
        return REAL(rte_dev_remove)(device);
    for (unsigned number = 0; number < 2; number++) {
        if (dual_ports[number])
            REAL(rte_dev_remove)(dual_ports[number]);
        dual_ports[number] = NULL;
    }
    return 0;
}

int rte_eth_dev_get_name_by_port(uint16_t port, char *name)
{
    int error = REAL(rte_eth_dev_get_name_by_port)(port, name);

    if (!error && strstr(name, DUAL_PORT))
        snprintf(name, RTE_ETH_NAME_MAX_LEN, "mlx4_0 port %u", card_port_number(port) + 1);
    return error;
}

/* Removal and reset. A test causes them by creating the file ethernet-removed-N or ethernet-reset-N. */

static rte_eth_dev_cb_fn on_reset;

int rte_eth_dev_callback_register(uint16_t port, enum rte_eth_event_type event, rte_eth_dev_cb_fn callback,
                                  void *argument)
{
    if (event == RTE_ETH_EVENT_INTR_RESET)
        on_reset = callback;
    return REAL(rte_eth_dev_callback_register)(port, event, callback, argument);
}

/* Like a real one, a removed port goes on reporting carrier. */
int rte_eth_dev_is_removed(uint16_t port)
{
    const char *directory = getenv("RUNTIME_DIRECTORY") ?: "";
    char file[PATH_MAX];

    snprintf(file, sizeof(file), "%s/ethernet-reset-%u", directory, card_port_number(port));
    if (on_reset && unlink(file) == 0)
        on_reset(port, RTE_ETH_EVENT_INTR_RESET, NULL, NULL);
    snprintf(file, sizeof(file), "%s/ethernet-removed-%u", directory, card_port_number(port));
    return access(file, F_OK) == 0;
}

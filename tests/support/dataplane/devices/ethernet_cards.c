/* Gives the in-memory port the name and the limits of a real driver. */
#include "ethernet_cards.h"

#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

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

    return is_fussy && !rte_is_power_of_2(count) ? -EINVAL : 0;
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

#include "ethernet/device.h"

#include <stdatomic.h>
#include <stdlib.h>

#include <rte_dev.h>
#include <rte_ethdev.h>

#include "base/failure.h"

/* A spare device has been probed along with another port of its card, and is not in use. */
enum state { ABSENT, SPARE, OPEN };

static struct device {
    enum state state;
    char card[RTE_DEV_NAME_MAX_LEN]; /* This is the PCI address, or the name of a virtual device. */
    struct rte_device *handle;
} devices[RTE_MAX_ETHPORTS];

/* The drivers' own threads set these. */
static atomic_bool was_reset[RTE_MAX_ETHPORTS], is_recalled[RTE_MAX_ETHPORTS];

static int on_reset(uint16_t id, enum rte_eth_event_type event, void *unused, void *details)
{
    was_reset[id] = true;
    return 0;
}

/* VFIO asks for a card back when it is pulled out or unbound, and Linux waits until it has been closed. */
static void on_recall(const char *name, enum rte_dev_event_type event, void *unused)
{
    uint16_t id;

    if (event == RTE_DEV_EVENT_REMOVE && rte_eth_dev_get_port_by_name(name, &id) == 0)
        is_recalled[id] = true;
}

int devices_init(void)
{
    if (rte_eth_dev_callback_register(RTE_ETH_ALL, RTE_ETH_EVENT_INTR_RESET, on_reset, NULL) != 0 ||
        rte_eth_dev_callback_register(RTE_ETH_ALL, RTE_ETH_EVENT_RECOVERY_FAILED, on_reset, NULL) != 0 ||
        rte_dev_event_callback_register(NULL, on_recall, NULL) != 0)
        return FAIL("cannot listen for resets of Ethernet ports");
    return 0;
}

static bool is_on_card(unsigned id, const char *card, enum state state)
{
    return devices[id].state == state && strcmp(devices[id].card, card) == 0;
}

static void record(uint16_t id, const char *card)
{
    struct rte_eth_dev_info info;

    is_recalled[id] = false;
    devices[id] = (struct device){SPARE, .handle = rte_eth_dev_info_get(id, &info) == 0 ? info.device : NULL};
    snprintf(devices[id].card, sizeof(devices[id].card), "%s", card);
}

/* DPDK does not say which ports a probe has added, so this compares them before and after. */
static int probe(const char *card, const char *arguments)
{
    bool existed[RTE_MAX_ETHPORTS];

    for (uint16_t id = 0; id < RTE_MAX_ETHPORTS; id++)
        existed[id] = rte_eth_dev_is_valid_port(id);

    int error = rte_dev_probe(arguments);
    if (error == -EEXIST)
        return FAIL("another link uses the PCI function of %s", card);
    if (error)
        return FAIL("DPDK cannot drive %s (%s): try \"driver: af_packet\"", card, rte_strerror(-error));
    for (uint16_t id = 0; id < RTE_MAX_ETHPORTS; id++)
        if (!existed[id] && rte_eth_dev_is_valid_port(id))
            record(id, card);
    return 0;
}

/* mlx4 counts a card's ports from 0 in its arguments, and from 1 in names such as "mlx4_0 port 2". */
static bool has_wanted_number(uint16_t id, const char *device)
{
    static const char option[] = ",port=";
    const char *wanted = strstr(device, option);
    char name[RTE_ETH_NAME_MAX_LEN];

    if (!wanted)
        return true;

    const char *own = rte_eth_dev_get_name_by_port(id, name) == 0 ? strrchr(name, ' ') : NULL;
    return own && strtoul(own, NULL, 10) == strtoul(wanted + strlen(option), NULL, 10) + 1;
}

static int find_spare(const char *card, const char *device)
{
    for (uint16_t id = 0; id < RTE_MAX_ETHPORTS; id++)
        if (is_on_card(id, card, SPARE) && has_wanted_number(id, device))
            return id;
    return -1;
}

/* A closed port cannot come back while its card is probed, so all ports of a card are closed together. */
static void release_if_unused(const char *card)
{
    struct rte_device *handle = NULL;

    for (uint16_t id = 0; id < RTE_MAX_ETHPORTS; id++)
        if (is_on_card(id, card, OPEN))
            return;
    for (uint16_t id = 0; id < RTE_MAX_ETHPORTS; id++) {
        if (is_on_card(id, card, SPARE)) {
            rte_eth_dev_close(id);
            devices[id].state = ABSENT;
            handle = devices[id].handle;
        }
    }
    if (handle)
        rte_dev_remove(handle);
}

int device_open(const char *device, const char *arguments)
{
    char card[sizeof(devices->card)];

    snprintf(card, sizeof(card), "%.*s", (int)strcspn(device, ","), device);
    if (find_spare(card, device) < 0 && probe(card, arguments) != 0)
        return -1;

    int id = find_spare(card, device);
    if (id < 0) {
        release_if_unused(card);
        return FAIL("%s has no Ethernet port", device);
    }
    devices[id].state = OPEN;
    return id;
}

void device_adopt(uint16_t id)
{
    char name[RTE_ETH_NAME_MAX_LEN] = "";

    rte_eth_dev_get_name_by_port(id, name);
    record(id, name);
    devices[id].state = OPEN;
}

void device_close(uint16_t id)
{
    rte_eth_dev_stop(id);
    devices[id].state = SPARE;
    release_if_unused(devices[id].card);
}

void device_forget_resets(uint16_t id)
{
    was_reset[id] = false;
}

/* Removal is asked for, because DPDK's bonding driver does not turn on its members' event for it. */
const char *device_failure(uint16_t id)
{
    if (is_recalled[id] || rte_eth_dev_is_removed(id))
        return "removed";
    return was_reset[id] ? "reset" : NULL;
}

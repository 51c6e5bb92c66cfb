#include "ethernet/bond.h"

#include <rte_bus_vdev.h>
#include <rte_eth_bond.h>
#include <rte_eth_bond_8023ad.h>

#include "base/failure.h"

static const char *after(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

const char *bond_parse(struct bond *bond, const char *device)
{
    *bond = (struct bond){.uses_lacp = after(device, "lacp:")};
    return after(device, "lacp:") ?: after(device, "active-backup:");
}

int bond_create(const struct bond *bond)
{
    char name[RTE_ETH_NAME_MAX_LEN];

    snprintf(name, sizeof(name), "net_bonding%u", bond->members[0]);

    int id = rte_eth_bond_create(name, bond->uses_lacp ? BONDING_MODE_8023AD : BONDING_MODE_ACTIVE_BACKUP,
                                 RTE_MAX(rte_eth_dev_socket_id(bond->members[0]), 0));
    if (id < 0)
        return FAIL("DPDK cannot make a bond");

    int error = 0;
    for (unsigned member = 0; member < bond->member_count && !error; member++)
        error = rte_eth_bond_member_add(id, bond->members[member]);
    if (!error)
        return id;
    rte_eth_dev_close(id);
    rte_vdev_uninit(name);
    return FAIL("DPDK cannot bond these ports: use ports of one kind");
}

void bond_correct_info(const struct bond *bond, struct rte_eth_dev_info *info)
{
    struct rte_eth_dev_info own;

    for (unsigned member = 0; member < bond->member_count; member++) {
        if (rte_eth_dev_info_get(bond->members[member], &own) == 0) {
            info->max_mtu = RTE_MIN(info->max_mtu, own.max_mtu);
            info->driver_name = own.driver_name;
        }
    }
}

/* The driver refuses to describe a member without carrier. */
bool bond_has_agreed(const struct bond *bond, uint16_t id, unsigned member)
{
    struct rte_eth_bond_8023ad_member_info lacp;

    return !bond->failures[member] &&
           rte_eth_bond_8023ad_member_info(id, bond->members[member], &lacp) == 0 &&
           lacp.actor_state & STATE_DISTRIBUTING;
}

bool bond_is_distributing(const struct bond *bond, uint16_t id, unsigned member)
{
    return !(bond->silent >> member & 1) && bond_has_agreed(bond, id, member);
}

enum bond_member_state bond_member_state(const struct bond *bond, uint16_t id, unsigned member)
{
    uint16_t port = bond->members[member];
    struct rte_eth_link link;

    if (bond->failures[member])
        return MEMBER_FAILED;
    if (rte_eth_link_get_nowait(port, &link) != 0 || link.link_status != RTE_ETH_LINK_UP)
        return MEMBER_DOWN;
    if (!bond->uses_lacp)
        return rte_eth_bond_primary_get(id) == port ? MEMBER_ACTIVE : MEMBER_WAITING;
    if (!bond_has_agreed(bond, id, member))
        return MEMBER_WAITING;
    return bond->silent >> member & 1 ? MEMBER_SILENT : MEMBER_ACTIVE;
}

bool bond_use_next(const struct bond *bond, uint16_t id)
{
    unsigned active = 0;

    while (active < bond->member_count && bond_member_state(bond, id, active) != MEMBER_ACTIVE)
        active++;
    for (unsigned step = 1; !bond->uses_lacp && step < bond->member_count; step++) {
        const unsigned member = (active + step) % bond->member_count;

        if (bond_member_state(bond, id, member) == MEMBER_WAITING)
            return rte_eth_bond_primary_set(id, bond->members[member]) == 0;
    }
    return false;
}

struct traffic bond_member_traffic(const struct bond *bond, unsigned member)
{
    struct rte_eth_stats stats;

    if (bond->failures[member] || rte_eth_stats_get(bond->members[member], &stats) != 0)
        return (struct traffic){0};
    return (struct traffic){stats.ipackets, stats.ibytes, stats.opackets, stats.obytes};
}

void bond_give_up_member(struct bond *bond, uint16_t id, unsigned member, const char *failure)
{
    bond->failures[member] = failure;
    rte_eth_bond_member_remove(id, bond->members[member]);
}

__rte_noinline void bond_drain_standby(const struct bond *bond, uint16_t id, uint16_t queue,
                                       const struct link *link)
{
    int primary = rte_eth_bond_primary_get(id);
    struct rte_mbuf *frames[BURST_MAX];

    for (unsigned member = 0; member < bond->member_count; member++) {
        uint16_t port = bond->members[member];
        bool is_standby = port != primary && !bond->failures[member];
        unsigned count = is_standby ? rte_eth_rx_burst(port, queue, frames, BURST_MAX) : 0;

        /* These belong to no link, so a trace has nothing to say about them. */
        for (unsigned i = 0; i < count; i++)
            count_drop(DROP_bond_standby, DROPPED_FRAME(frames[i], .link = link));
        rte_pktmbuf_free_bulk(frames, count);
    }
}

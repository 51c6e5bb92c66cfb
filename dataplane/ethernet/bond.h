/* Several ports as one, by DPDK's bonding driver. For the main thread. */
#pragma once

#include <rte_ethdev.h>

enum { BOND_MEMBER_MAX = 4 };

enum bond_member_state { MEMBER_DOWN, MEMBER_WAITING, MEMBER_ACTIVE };

struct bond {
    bool uses_lacp;
    unsigned member_count; /* 0: the port is no bond */
    uint16_t members[BOND_MEMBER_MAX];
};

/* Of "lacp:DEVICE+DEVICE" or "active-backup:DEVICE+DEVICE", returns the devices. Of any other, NULL. */
const char *bond_parse(struct bond *bond, const char *device);

/* Once the members are probed. Returns the bond's own port. */
int bond_create(const struct bond *bond);

/* Corrects what the bonding driver says of itself. */
void bond_correct_info(const struct bond *bond, struct rte_eth_dev_info *info);

/* One that waits has a link, and is the backup or has no LACP partner. */
enum bond_member_state bond_member_state(const struct bond *bond, uint16_t id, unsigned member);

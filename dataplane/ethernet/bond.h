/* Bonds several Ethernet ports into one, with DPDK's bonding driver. Workers call only the last two
 * functions. */
#pragma once

#include <rte_ethdev.h>

#include "base/counters.h"

enum { BOND_MEMBER_MAX = PORT_MAX };

enum bond_member_state { MEMBER_DOWN, MEMBER_WAITING, MEMBER_ACTIVE, MEMBER_FAILED, MEMBER_SILENT };

struct heartbeat {
    uint64_t frames, heard; /* These are the member's count of received frames, and when it last grew. */
    const struct rte_eth_rxtx_callback *callbacks[WORKER_MAX];
};

struct bond {
    bool uses_lacp;
    unsigned member_count; /* A port that is not a bond has 0. */
    uint16_t members[BOND_MEMBER_MAX];
    const char *_Atomic failures[BOND_MEMBER_MAX]; /* This is set for each member that has been given up. */
    /* These belong to ethernet/heartbeat.c. Bit N of `silent` is set while member N receives nothing. */
    _Atomic unsigned silent;
    uint64_t next_check;
    struct heartbeat heartbeats[BOND_MEMBER_MAX];
};

/*
 * Returns the list of devices in "lacp:DEVICE+DEVICE" or "active-backup:DEVICE+DEVICE". Returns NULL if
 * `device` is not a bond.
 */
const char *bond_parse(struct bond *bond, const char *device);

/* The members must have been probed. Returns the ID of the bond's own port, or -1. */
int bond_create(const struct bond *bond);

/* Replaces the bonding driver's largest MTU and name with those of the members. */
void bond_correct_info(const struct bond *bond, struct rte_eth_dev_info *info);

/* A waiting member has carrier, but is the backup or has no LACP partner. */
enum bond_member_state bond_member_state(const struct bond *bond, uint16_t id, unsigned member);
/* Makes an active-backup bond use its next member that has carrier. Returns false if there is none. */
bool bond_use_next(const struct bond *bond, uint16_t id);

/* Returns the NIC's own counts, which are of whole frames and of all VLANs. */
struct traffic bond_member_traffic(const struct bond *bond, unsigned member);

/* Has the bond go on without a member whose device is lost. Such a device may claim to have carrier for good.
 */
void bond_give_up_member(struct bond *bond, uint16_t id, unsigned member, const char *failure);

/* These return whether LACP lets that member send, and whether it is also not silent. */
bool bond_has_agreed(const struct bond *bond, uint16_t id, unsigned member);
bool bond_is_distributing(const struct bond *bond, uint16_t id, unsigned member);

/*
 * Drops what the backups of an active-backup bond have received on that queue. The bonding driver never reads
 * them, so their rings would overflow, and deliver old frames after a failover. The drops are put down to
 * `link`, which may be NULL.
 */
void bond_drain_standby(const struct bond *bond, uint16_t id, uint16_t queue, const struct link *link);

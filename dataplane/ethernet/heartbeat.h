/*
 * Finds the members of an LACP bond that have carrier but receive nothing.
 *
 * DPDK asks the switch for an LACP frame every 30 seconds, and takes 90 to give a member up. We have it ask
 * for one every second, and watch each member's count of received frames. Unlike a short LACP timeout, that
 * cannot take out a member whose LACP frames are only lost to overload.
 */
#pragma once

#include "ethernet/bond.h"

/* Call these once the bond has started, and before it closes. The first returns 0 or a negative errno. */
int heartbeat_start(struct bond *bond);
void heartbeat_stop(struct bond *bond);

/* Updates `bond->silent`. */
void heartbeat_check(struct bond *bond, uint16_t id);

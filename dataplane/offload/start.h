/*
 * Offloads heavy NAT and firewall flows from Linux to the workers, without reordering their packets.
 *
 * A flow begins by being punted (netfilter/punt.c), and heavy.c counts its packets as they come back out of
 * Linux. Once it is heavy, start_heavy_flows() reads its translation from conntrack and adds an entry to the
 * table in netfilter/offloads.c. The workers hold its packets until Linux has forwarded the earlier ones.
 * From then on they apply NAT themselves (fast_path/offloaded.c), and upkeep.c keeps the conntrack
 * entry alive.
 */
#pragma once

#include "tables/links.h"
#include <systemd/sd-event.h>

#include "packet/packet.h"

int offload_start_init(sd_event *loop);
/*
 * framing/framing.c calls this, as twin_observer.packet_leaving, for each checked IP packet that Linux sends.
 * The packet stays with the caller.
 */
void offload_consider(const struct rte_mbuf *packet);
/*
 * Call this after a change of rules or links. All flows go through Linux again, and are offloaded again if it
 * still accepts them.
 */
void offloads_deactivate_all(void);
/* The first goes by the VRF whose rules decide about a flow. */
void offloads_deactivate_vrfs(const bool is_meant[VRF_MAX]);
void offloads_deactivate_link(const struct link *link);

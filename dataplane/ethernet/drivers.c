#include "ethernet/drivers.h"

#include <string.h>

#include <rte_common.h>

/*
 * These drivers accept a request for interrupts, but a frame could then wait for good:
 *
 * - ixgbe puts queue N on vector N + 1 but unmasks vector N, in a mask that the workers share without a lock.
 * - ixgbe_vf has one vector for all queues.
 * - i40e, and iavf on the same cards, hand over frames only in fours while the interrupt is masked, as it is
 *   for as long as the worker is busy.
 * - bnxt's newer cards have one notification ring, which each queue's worker would change without a lock.
 */
static const struct driver_traits known[] = {
    {"mlx5_pci", .wakes_workers = true},
    {"net_af_packet", .wakes_workers = true},
    {"net_bnxt", .shuns_scatter = true},
    {"net_e1000_igb", .wakes_workers = true, .misses_resets = true},
    {"net_i40e", .hashes_udp_by_ports = true, .misses_resets = true},
    {"net_iavf", .overstates_queues = true},
    {"net_ice", .wakes_workers = true, .misses_resets = true},
    {"net_ixgbe", .misses_resets = true},
    {"net_ixgbe_vf", .needs_power_of_two = true, .needs_set_mtu = true, .needs_vlans_named = true,
     .overstates_mtu = true},
    {"net_mlx4", .wakes_workers = true, .needs_set_mtu = true, .needs_power_of_two = true},
    {"net_virtio", .wakes_workers = true, .filters_vlans = true},
    {"net_vmxnet3", .wakes_workers = true, .needs_power_of_two = true, .has_two_rings = true},
};

const struct driver_traits *driver_traits(const char *name)
{
    static const struct driver_traits unknown;

    for (unsigned i = 0; i < RTE_DIM(known); i++)
        if (strcmp(known[i].name, name) == 0)
            return &known[i];
    return &unknown;
}

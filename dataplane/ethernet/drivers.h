/* The ways in which DPDK 24.11's drivers differ, and which they do not report themselves. */
#pragma once

#include <stdbool.h>

struct driver_traits {
    const char *name;
    /* A worker may sleep on its queue's interrupt. The queues of every other driver are polled. */
    bool wakes_workers;
    bool hashes_udp_by_ports; /* It can only hash UDP with its ports, or not at all. */
    bool needs_set_mtu;       /* It ignores the MTU in the port's configuration. */
    bool filters_vlans;       /* It passes no tagged frame unless it is promiscuous. */
    bool needs_power_of_two;  /* It refuses any other number of queues, or leaves some unused. */
    bool needs_vlans_named;   /* It passes only the VLANs that it has been told of. */
    bool overstates_queues;   /* It fails to start if its host will not give it that many. */
    bool overstates_mtu;      /* It refuses jumbo frames unless its host's port has them. */
    bool misses_resets;       /* It does not report a reset of the card, which stops the queues. */
    bool has_two_rings;       /* It fills two receive rings of the size that it is given. */
    /* With scatter on it would fill a further ring of four times the size, though every frame fits one
     * buffer. */
    bool shuns_scatter;
};

/* An unknown driver has none of the traits. */
const struct driver_traits *driver_traits(const char *name);

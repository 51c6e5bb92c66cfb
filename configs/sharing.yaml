# Two tenants have the same addresses, and different shares of the gateway. See docs/sharing.md.
version: 1
ethernet:
  red-eth: {port: "0000:00:09.0", vlan: 10, vrf: red, addresses: [192.0.2.1/24], vlan_priorities: {ef: 5}}
  blue-eth: {port: "0000:00:09.0", vlan: 20, vrf: blue, addresses: [192.0.2.1/24]}
infiniband:
  # Datagrams with the DSCP "expedited forwarding" travel on service level 1.
  red-ib: {pkey: 0x0010, vrf: red, addresses: [198.51.100.1/24], rate: 40G, mode: datagram, service_levels: {ef: 1}}
  blue-ib: {pkey: 0x0020, vrf: blue, addresses: [198.51.100.1/24], rate: 10G}
peers:
  # Each tenant's login node gets 1G for itself.
  - {match: 198.51.100.10, rate: 1G}
  # These 64 hosts of red share 500M. Those of blue with the same addresses are not concerned.
  - {match: 198.51.100.64/26, vrf: red, rate: 500M}

# Two tenants have the very same addresses, and each has a router of its own. The gateway announces each tenant's
# partition to that tenant's router alone, and keeps what it learns from it in that tenant's VRF.
version: 1
ethernet:
  red-eth: {port: "0000:00:09.0", vlan: 10, vrf: red, addresses: [198.18.10.1/24, "2001:db8:10::1/64"]}
  blue-eth: {port: "0000:00:09.0", vlan: 20, vrf: blue, addresses: [198.18.10.1/24, "2001:db8:10::1/64"]}
infiniband:
  red-ib: {pkey: 0x0010, vrf: red, addresses: [198.18.11.1/24, "2001:db8:11::1/64"]}
  blue-ib: {pkey: 0x0020, vrf: blue, addresses: [198.18.11.1/24, "2001:db8:11::1/64"]}
bgp:
  as: 64512
  neighbours:
    - {address: 198.18.10.10, vrf: red, as: 64496, bfd: on}
    - {address: "2001:db8:10::10", vrf: red, as: 64496}
    - {address: 198.18.10.10, vrf: blue, as: 64497, max_routes: 1000}

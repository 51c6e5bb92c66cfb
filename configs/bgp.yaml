# The gateway announces the cluster's subnets to the campus router while InfiniBand is up. It also learns the campus's
# routes.
version: 1
ethernet:
  eth0: {port: "0000:00:09.0", mtu: 9000, addresses: [192.0.2.1/24, "2001:db8:e::1/64"]}
infiniband:
  ib0: {addresses: [198.51.100.1/24, "2001:db8:b::1/64"]}
bgp:
  as: 64512
  neighbours:
    - {address: 192.0.2.10, as: 64496, bfd: on}
    - {address: "2001:db8:e::10", as: 64496}

# The gateway routes multicast between Ethernet and InfiniBand.
version: 1
ethernet:
  eth0: {port: "0000:00:09.0", mtu: 9000, addresses: [192.0.2.1/24, "2001:db8:e::1/64"]}
infiniband:
  ib0: {addresses: [198.51.100.1/24, "2001:db8:b::1/64"]}
multicast:
  # On these links, hosts get the groups that they ask for.
  learn: [eth0, ib0]
  # The gateway forwards these groups even if no host has joined them.
  groups:
    - {group: 233.252.0.1, links: [eth0, ib0]}

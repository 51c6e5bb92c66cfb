# This is one of a redundant pair of bridges, and only the master forwards. The other gateway has the same config, but
# with the addresses .3 and ::3, and priority 100.
version: 1
ethernet:
  eth0: {port: "0000:00:09.0", mtu: 9000}
infiniband:
  ib0: {}
bridges:
  br0: {links: [eth0, ib0], addresses: [198.51.100.2/24, "2001:db8:b::2/64"]}
redundancy:
  id: 51
  priority: 200
  addresses: [198.51.100.1, "2001:db8:b::1"]

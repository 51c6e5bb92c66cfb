# This is the master of a redundant pair. Hosts route through the shared .1 addresses. The other gateway uses
# pair-second.yaml.
version: 1
ethernet:
  eth0: {port: "0000:00:09.0", mtu: 9000, addresses: [192.0.2.2/24, "2001:db8:e::2/64"]}
infiniband:
  ib0: {addresses: [198.51.100.2/24, "2001:db8:b::2/64"]}
redundancy:
  id: 51
  priority: 200
  addresses: [192.0.2.1, "2001:db8:e::1", 198.51.100.1, "2001:db8:b::1"]

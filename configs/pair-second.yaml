# This is the backup of a redundant pair. Hosts route through the shared .1 addresses. The other gateway uses
# pair-first.yaml.
version: 1
ethernet:
  eth0: {port: "0000:00:09.0", mtu: 9000, addresses: [192.0.2.3/24, "2001:db8:e::3/64"]}
infiniband:
  ib0: {addresses: [198.51.100.3/24, "2001:db8:b::3/64"]}
redundancy:
  id: 51
  priority: 100
  addresses: [192.0.2.1, "2001:db8:e::1", 198.51.100.1, "2001:db8:b::1"]

# The gateway is the cluster's only server: it routes, and runs the subnet manager, DHCP and DNS. It gets its own
# Ethernet address from the campus by DHCP.
version: 1
ethernet:
  eth0: {port: "0000:00:09.0", mtu: 9000, addresses: dhcp}
infiniband:
  ib0: {addresses: [198.51.100.1/24]}
nat:
  - {from: 198.51.100.0/24, out: eth0}
subnet_manager: {mtu: 4096}
dhcp:
  ib0:
    range: 198.51.100.100-199
    domain: cluster.example
    leases:
      - {match: "0x0200000000000104", address: 198.51.100.42, name: login}
dns: {links: ib0}

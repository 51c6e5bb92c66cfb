# This config makes every optional part of the commands' output appear.
version: 1
ethernet:
  eth0: {port: "0000:03:00.0", addresses: [192.0.2.1/24]}
infiniband:
  ib0: {addresses: [198.51.100.1/24]}
peers:
  - {match: 203.0.113.0/25, mtu: 1400, mss: translate}
routes:
  - {to: 203.0.113.0/24, via: 192.0.2.10, mtu: 1450}
multicast:
  groups: [{group: 239.1.2.3, links: [eth0, ib0]}]
management: {port: "0000:04:00.0", in_band: [eth0]}
nat:
  - {from: 192.0.2.0/24, out: ib0}
firewall:
  rules: [{action: deny, protocol: tcp, ports: 23}]
  outbound_only: eth0
subnet_manager: on
dhcp:
  ib0: {range: 198.51.100.100-199}
dns: {links: [ib0], servers: [192.0.2.53]}
bgp:
  as: 64512
  neighbours: [{address: 192.0.2.254, as: 64496}]
redundancy: {id: 51, addresses: [192.0.2.9], standby: on}
lldp: on

# Only the keys that are required, so a default that changes shows.
version: 1
ethernet:
  eth0: {port: "0000:03:00.0", addresses: 192.0.2.1/24}
infiniband:
  ib0: {addresses: 198.51.100.1/24}
routes: [{to: default, via: 192.0.2.254}]
metrics: {address: 192.0.2.1}
nat: [{from: 198.51.100.0/24, out: eth0, forward: [{port: 22, to: 198.51.100.11}]}]
firewall: {rules: [{action: deny, ports: 23}]}
subnet_manager: {partitions: [{pkey: 0x8001}]}
dhcp: {ib0: {range: 198.51.100.100-199}}
bgp: {as: 64512, neighbours: [{address: 192.0.2.254, as: 64496}]}
redundancy: {id: 51, addresses: 192.0.2.9}

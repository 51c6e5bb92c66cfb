# Two routers share the traffic to the campus, each on its own cable. If one fails, the other carries all of it.
version: 1
ethernet:
  eth0: {port: "0000:03:00.0", mtu: 9000, addresses: [192.0.2.1/24]}
  eth1: {port: "0000:03:00.1", mtu: 9000, addresses: [203.0.113.1/24]}
infiniband:
  ib0: {addresses: [198.51.100.1/24]}
routes:
  - {to: default, via: 192.0.2.254}
  - {to: default, via: 203.0.113.254}

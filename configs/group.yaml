# Both gateways of a pair run this file. Each finds what is its own under its host name, and hosts route through the
# shared .1 addresses.
version: 1
ethernet:
  eth0: {port: "0000:00:09.0", mtu: 9000}
infiniband:
  ib0: {}
redundancy:
  id: 51
  addresses: [192.0.2.1, "2001:db8:e::1", 198.51.100.1, "2001:db8:b::1"]
gateways:
  gateway:
    ethernet:
      eth0: {addresses: [192.0.2.2/24, "2001:db8:e::2/64"]}
    infiniband:
      ib0: {addresses: [198.51.100.2/24, "2001:db8:b::2/64"]}
    redundancy: {priority: 200}
  gateway2:
    ethernet:
      eth0: {addresses: [192.0.2.3/24, "2001:db8:e::3/64"]}
    infiniband:
      ib0: {addresses: [198.51.100.3/24, "2001:db8:b::3/64"]}

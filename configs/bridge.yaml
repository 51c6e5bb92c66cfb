# One subnet spans Ethernet and InfiniBand. A host can be on either side, and needs no route to reach the other.
version: 1
ethernet:
  eth0: {port: "0000:00:09.0", mtu: 9000}
infiniband:
  ib0: {}
bridges:
  br0:
    links: [eth0, ib0]
    addresses: [198.51.100.1/24, "2001:db8:b::1/64"]

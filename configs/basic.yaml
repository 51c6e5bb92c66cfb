# The gateway routes between one Ethernet port with jumbo frames and the machine's only InfiniBand port.
version: 1
ethernet:
  eth0:
    port: "0000:03:00.0"
    mtu: 9000
    addresses: [192.0.2.1/24, "2001:db8:e::1/64"]
infiniband:
  ib0:
    addresses: [198.51.100.1/24, "2001:db8:b::1/64"]
routes:
  - {to: default, via: 192.0.2.254}

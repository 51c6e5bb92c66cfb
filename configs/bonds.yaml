# Each side has two cables. Ethernet uses an LACP bond, and the second InfiniBand port takes over if the first fails.
version: 1
ethernet:
  eth0:
    port: ["0000:00:09.0", "0000:00:0b.0"]
    bond: lacp
    mtu: 9000
    addresses: [192.0.2.1/24, "2001:db8:e::1/64"]
infiniband:
  ib0:
    port: ["0x0200000000000108", "0x0200000000000109"]
    addresses: [198.51.100.1/24, "2001:db8:b::1/64"]
lldp: on

# The lab's gateway uses this config, unless `lab up --config` names another.
version: 1
ethernet:
  eth0:
    port: "0000:00:09.0"
    mtu: 9000
    addresses: [192.0.2.1/24, "2001:db8:e::1/64"]
infiniband:
  ib0:
    port: "0x0200000000000101"
    pkey: 0xffff
    mode: auto
    mtu: auto
    addresses: [198.51.100.1/24, "2001:db8:b::1/64"]
mss: clamp

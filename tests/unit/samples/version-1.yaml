# Format version 1, with every key. Later releases must still read this file, so never change it.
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
peers:
  - {match: 198.51.100.12, mode: datagram}
  - {match: 192.0.2.128/25, mtu: 1500}
  - {match: "0x020000000000010d", mss: translate}
routes:
  - {to: default, via: 192.0.2.254, mtu: 1500}
  - {to: "2001:db8:f::/48", via: "fe80::1", link: ib0, metric: 20}
mss: clamp
connections: {limit: 100, idle_timeout: 60}

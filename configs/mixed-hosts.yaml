# The fabric has both old and new hosts, and only some of the Ethernet hosts have jumbo frames.
version: 1
ethernet:
  eth0:
    port: "0000:03:00.0"
    mtu: 9000
    addresses: [192.0.2.1/24, "2001:db8:e::1/64"]
infiniband:
  ib0:
    port: "0x0002c90300a1b2c1"
    pkey: 0xffff
    mode: auto
    mtu: auto
    addresses: [198.51.100.1/24, "2001:db8:b::1/64"]
peers:
  # The file servers keep their connections even when idle.
  - {match: 198.51.100.16/28, mode: connected}
  # This host stays on datagrams, whatever addresses it has.
  - {match: "0x0002c90300a1b2f1", mode: datagram}
  # These hosts have no connected mode, but Ethernet hosts may still send them 9000-byte TCP packets.
  - {match: 198.51.100.128/25, mss: translate}
  # These Ethernet hosts have no jumbo frames.
  - {match: 192.0.2.128/26, mtu: 1500}
  # Neither has the campus, which is all that leaves by a default route.
  - {match: default, mtu: 1500}
routes:
  - {to: default, via: 192.0.2.254}
  - {to: default, via: "2001:db8:e::fe"}
  # The storage network behind the router has jumbo frames all the way.
  - {to: 203.0.113.0/24, via: 192.0.2.254}
mss: clamp
connections:
  limit: 2048
  idle_timeout: 300

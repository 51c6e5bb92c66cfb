%YAML 1.2
---
# The forms of "Values" in the manual, and those of YAML itself.
version: "1"
ethernet:
  eth0: &jumbo
    port: 03:00.0
    mtu: 9K
    reverse_path: no
  eth1:
    <<: *jumbo
    vlan: "7"
    addresses:
    - 192.0.2.1/24   # a list that is not indented
    - 2001:DB8:E::1/64
  eth2: {port: 52-54-00-12-34-56, mtu: auto, driver: AF_PACKET}
  eth3: {port: [5254.0012.3457, 525400123458], bond: 802.3ad}
  "eth4": {'port': [0000:05:00.0, 0000:05:00.1], bond: active_backup, addresses: }
infiniband:
  ib0: {port: 0002:c903:00a1:b2c1, pkey: ffff, mode: CM, addresses: 198.51.100.1/24}
  ib1: {port: 0002c90300a1b2c1, pkey: 0x0001, mode: ud, mtu: 2048}
peers:
  - {match: 00:02:c9:03:00:a1:b2:c3, mtu: &small 1500}
  - {match: 80:00:00:48:fe:80:00:00:00:00:00:00:00:02:c9:03:00:a1:b2:c4, mtu: *small}
  - {match: fe80:0000:0000:0000:0002:c903:00a1:b2c5, mode: Datagram}
  - {match: "fe80::2:c903:a1:b2c6", mss: false}
  - {match: "fe80::202:c903:a1:b2c7", mtu: 2044}
  - {match: "guid:fe80::202:c903:a1:b2c8", mtu: 2044}
  - {match: "fe80::2:c903:a1:b2c9/128", mtu: 2044}
  - {match: 0002c90300e12345, mtu: !!str 4092}
  - {match: 198.51.100.10-198.51.100.20, mtu: 3000}
  - {match: "198.51.100.[30-40]", mtu: 4000}
  - match: >-
      198.51.100.64/26
    ? mtu
    : 5000
routes:
bridges: ~
multicast: {}
mss: off
dataplane: {workers: auto, cpus: "2,4-5", buffers: auto}
management: {port: eno1, addresses: dhcp, syslog: "udp://[2001:db8:a::7]:5140"}
firewall:
  rules: [{action: accept, protocol: 6, ports: 22}, {action: DROP, from: any, to: ib0},]
subnet_manager: yes
bgp: {as: 1.10, neighbours: [{address: 192.0.2.254, as: AS64496, bfd: true}]}
redundancy: {id: 51, addresses: 192.0.2.9/24}
lldp: true
...

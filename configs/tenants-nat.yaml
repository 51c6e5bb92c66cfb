# Two tenants have the same subnet, each in its own partition and VRF. Both get leases and share the uplink through
# NAT, but nothing passes between them. Red also has a VLAN of its own, and a login node with an outside address.
#
# On the fabric, the subnet manager must keep them apart. In these lines for OpenSM's partitions.conf, the first GUID is
# the gateway's port and the others are the tenant's hosts:
#
#     Default=0x7fff, ipoib : ALL=limited, SELF=full, 0x0002c90300a1b2a1=full;
#     red=0x0010, ipoib, defmember=full : 0x0002c90300a1b2a1, 0x0002c90300a1b2c3, 0x0002c90300a1b2c4;
#     blue=0x0020, ipoib, mtu=5, defmember=full : 0x0002c90300a1b2a1, 0x0002c90300a1b2d1;
version: 1
ethernet:
  eth0: {port: "0000:00:09.0", mtu: 9000, addresses: [192.0.2.1/24]}
  red-eth: {port: "0000:00:09.0", vlan: 10, mtu: 9000, vrf: red, addresses: [198.18.10.1/24]}
infiniband:
  red-ib: {pkey: 0x0010, vrf: red, addresses: [10.0.0.1/24], reverse_path: strict}
  blue-ib: {pkey: 0x0020, vrf: blue, addresses: [10.0.0.1/24], reverse_path: strict, rate: 25G}
routes:
  - {to: default, via: 192.0.2.254}
dhcp:
  red-ib: {range: 10.0.0.100-199}
  blue-ib: {range: 10.0.0.100-199}
nat:
  - {vrf: red, from: 10.0.0.11, out: eth0, pool: 192.0.2.20, one_to_one: on}
  - {vrf: red, from: 10.0.0.0/24, out: eth0, pool: 192.0.2.21}
  - {vrf: blue, from: 10.0.0.0/24, out: eth0, pool: 192.0.2.22}
firewall:
  rules:
    - {name: login, vrf: red, action: allow, from: eth0, protocol: tcp, ports: 22, log: on}
    - {vrf: red, action: deny, from: eth0}
    - {name: mail, vrf: all, action: reject, to: eth0, protocol: tcp, ports: 25}

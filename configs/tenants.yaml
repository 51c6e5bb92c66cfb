# Each of two tenants has a VLAN and a partition in its own VRF. No traffic passes between the tenants, and they could
# even use the same addresses. On the fabric, the subnet manager must keep them apart. In these lines for OpenSM's
# partitions.conf, the first GUID is the gateway's port and the others are the tenant's hosts:
#
#     Default=0x7fff, ipoib : ALL=limited, SELF=full, 0x0002c90300a1b2a1=full;
#     red=0x0010, ipoib, defmember=full : 0x0002c90300a1b2a1, 0x0002c90300a1b2c3, 0x0002c90300a1b2c4;
#     blue=0x0020, ipoib, mtu=5, defmember=full : 0x0002c90300a1b2a1, 0x0002c90300a1b2d1;
version: 1
ethernet:
  red-eth: {port: "0000:00:09.0", vlan: 10, mtu: 9000, vrf: red, addresses: [198.18.10.1/24, "2001:db8:10::1/64"]}
  blue-eth: {port: "0000:00:09.0", vlan: 20, mtu: 9000, vrf: blue, addresses: [198.18.20.1/24, "2001:db8:20::1/64"]}
infiniband:
  red-ib: {pkey: 0x0010, vrf: red, addresses: [198.18.11.1/24, "2001:db8:11::1/64"], reverse_path: strict}
  blue-ib: {pkey: 0x0020, vrf: blue, addresses: [198.18.21.1/24, "2001:db8:21::1/64"], reverse_path: strict}
routes:
  - {to: default, via: 198.18.10.10, vrf: red}

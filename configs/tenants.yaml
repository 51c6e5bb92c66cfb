# Two tenants, each with a VLAN and a partition in a VRF of its own. Nothing passes from one to the other,
# and they could even use the same addresses. The subnet manager's partitions.conf has:
#
#     Default=0x7fff, ipoib : ALL=full;
#     red=0x0010, ipoib : ALL=full;
#     blue=0x0020, ipoib, mtu=5 : ALL=full;
version: 1
ethernet:
  red-eth: {port: "0000:00:09.0", vlan: 10, mtu: 9000, vrf: red, addresses: [198.18.10.1/24, "2001:db8:10::1/64"]}
  blue-eth: {port: "0000:00:09.0", vlan: 20, mtu: 9000, vrf: blue, addresses: [198.18.20.1/24, "2001:db8:20::1/64"]}
infiniband:
  red-ib: {pkey: 0x0010, vrf: red, addresses: [198.18.11.1/24, "2001:db8:11::1/64"], reverse_path: strict}
  blue-ib: {pkey: 0x0020, vrf: blue, addresses: [198.18.21.1/24, "2001:db8:21::1/64"], reverse_path: strict}
routes:
  - {to: default, via: 198.18.10.10, vrf: red}

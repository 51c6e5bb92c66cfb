# The cluster's hosts boot from a server on Ethernet, and the gateway tells them their addresses, MTU and routes. For
# IPv6 it advertises itself, and passes DHCPv6 on to that server.
version: 1
ethernet:
  eth0: {port: "0000:00:09.0", mtu: 9000, addresses: [192.0.2.1/24, "2001:db8:e::1/64"]}
infiniband:
  ib0: {addresses: [198.51.100.1/24, "2001:db8:b::1/64"]}
dhcp:
  ib0:
    range: 198.51.100.100-199
    mtu: auto
    routes: [{to: 192.0.2.0/24}]
    boot:
      - {architecture: uefi-x64, server: 192.0.2.10, file: ipxe.efi}
      - {architecture: ipxe, file: "http://192.0.2.10/boot.ipxe"}
      - {server: 192.0.2.10, file: undionly.kpxe}
router_advertisements:
  ib0: {mtu: auto}
dhcpv6:
  ib0: {relay: "2001:db8:e::10"}

"""Defines the addresses and routes that all contenders get. They are reserved for benchmarks or examples."""

import dataclasses
from ipaddress import ip_address, ip_network

HOST = {4: ip_address("192.0.2.2"), 6: ip_address("2001:2::2")}
ETHERNET_PREFIX = {4: "192.0.2.0/24", 6: "2001:2::/64"}
INFINIBAND_PREFIX = {4: "198.18.0.0/15", 6: "2001:2:0:1::/64"}
OWN_ON_ETHERNET = "192.0.2.1/24", "2001:2::1/64"
OWN_ON_INFINIBAND = "198.18.1.1/15", "2001:2:0:1::1/64"
PUBLIC = ip_address("192.0.2.1")  # NAT translates to this address.
GROUP = ip_address("233.252.0.1")
ROUTERS = {"192.0.2.253": "02:00:00:00:00:21", "192.0.2.254": "02:00:00:00:00:22"}
FAR_HOSTS = list(ip_network("203.0.113.0/24").hosts())  # Only a default route leads to these.
FIRST_PEER = {4: ip_address("198.18.1.2"), 6: ip_address("2001:2:0:1::2")}
FIRST_ROUTE = {4: ip_network("198.18.43.0/31"), 6: ip_network("2001:2:0:100::/64")}


@dataclasses.dataclass(frozen=True)
class Tables:
    """Describes how many peers and routes a case has.

    Each family has `routes` routes besides the prefixes of the two links. The peers take turns as their routers.
    """

    peers: int = 1
    routes: int = 0

    def peer_address(self, family, peer):
        return FIRST_PEER[family] + peer

    def route(self, family, number):
        first = FIRST_ROUTE[family]
        return ip_network((int(first.network_address) + number * first.num_addresses, first.prefixlen))

    def peer_of_route(self, number):
        return number % self.peers

    def destinations(self, family):
        """Maps each destination address to the number of the peer that its packets are sent to."""
        if self.routes:
            return {self.route(family, n).network_address + 1: self.peer_of_route(n) for n in range(self.routes)}
        return {self.peer_address(family, peer): peer for peer in range(self.peers)}

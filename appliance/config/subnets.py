"""Indexes the gateway's own addresses and subnets, so that a look-up stays fast however many there are."""

from bisect import insort
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from appliance.core.addresses import IPAddress, IPInterface, IPNetwork


@dataclass(frozen=True, slots=True)
class Subnet:
    own: IPInterface
    link: str  # the name of a link or a bridge
    vrf: str | None


class Subnets:
    """A collection of the gateway's addresses with their subnets. It iterates in the order of the config."""

    def __init__(self, subnets: Iterable[Subnet] = ()) -> None:
        self.first_ipv6: dict[str, IPAddress] = {}  # each link's first IPv6 address
        self._all: list[Subnet] = []
        self._by_address: dict[tuple[int, int], dict[str, Subnet]] = {}
        # For each network, this maps each link in it to the index in `_all` of the link's first address there.
        self._by_network: dict[tuple[int, int, int], dict[str, int]] = {}
        self._lengths: dict[int, list[int]] = {4: [], 6: []}  # the prefix lengths in use, sorted, by IP version
        self._in_vrfs: dict[str | None, Subnets] = {}
        for subnet in subnets:
            self.add(subnet)

    def __iter__(self) -> Iterator[Subnet]:
        return iter(self._all)

    def __len__(self) -> int:
        return len(self._all)

    @property
    def first(self) -> IPInterface:
        return self._all[0].own

    def within(self, vrf: str | None) -> "Subnets":
        """Returns the subnets of one VRF. A look-up there stays fast even if every VRF has the same addresses."""
        return self._in_vrfs.get(vrf) or Subnets()

    def add(self, subnet: Subnet) -> None:
        self._index(subnet)
        self._in_vrfs.setdefault(subnet.vrf, Subnets())._index(subnet)

    def _index(self, subnet: Subnet) -> None:
        own, length = subnet.own, subnet.own.network.prefixlen
        if own.version == 6 and subnet.link not in self.first_ipv6:
            self.first_ipv6[subnet.link] = own.ip
        if length not in self._lengths[own.version]:
            insort(self._lengths[own.version], length)
        self._by_address.setdefault((own.version, int(own)), {}).setdefault(subnet.link, subnet)
        self._by_network.setdefault(_key(own, length), {}).setdefault(subnet.link, len(self._all))
        self._all.append(subnet)

    def owners(self, address: IPAddress) -> list[Subnet]:
        """Returns the subnets in which this address is the gateway's own."""
        return list(self._by_address.get((address.version, int(address)), {}).values())

    def owner_in(self, vrf: str | None, address: IPAddress) -> str | None:
        """Returns the link in the VRF that has this address. If several have it, this returns the last."""
        return next((each.link for each in reversed(self.within(vrf).owners(address))), None)

    def equal_to(self, network: IPNetwork) -> list[Subnet]:
        """Returns one subnet for each link that is in exactly this network."""
        places = self._by_network.get(_key(network.network_address, network.prefixlen), {})
        return [self._all[place] for place in places.values()]

    def covering(self, address: IPAddress, longest: int = 128) -> list[Subnet]:
        """Returns the subnets that contain the address and have a prefix length of at most `longest`.

        They are in the order of the config, and there is one for each pair of link and network.
        """
        lengths = (length for length in self._lengths[address.version] if length <= longest)
        places = (place for length in lengths for place in self._by_network.get(_key(address, length), {}).values())
        return [self._all[place] for place in sorted(places)]

    def holding(self, address: IPAddress, longest: int = 128) -> list[Subnet]:
        """Works like `covering`, but returns only the subnet with the longest prefix in each VRF."""
        widest_first = sorted(self.covering(address, longest), key=lambda each: each.own.network.prefixlen)
        return list({each.vrf: each for each in widest_first}.values())


def _key(address: IPAddress, length: int) -> tuple[int, int, int]:
    return address.version, length, int(address) >> (address.max_prefixlen - length)

"""Works out which addresses a NAT pool may hold."""

from itertools import groupby

from appliance.config.checks import reserved_addresses
from appliance.config.model import Config
from appliance.config.subnets import Subnet, Subnets
from appliance.core.addresses import AddressRange, IPAddress, is_martian


def shared_addresses(config: Config) -> dict[IPAddress, str]:
    """Returns the gateway's pool addresses and virtual addresses, each with words that say which it is."""
    pooled = {address: "in a NAT pool" for pool in config.pools for address in pool.addresses}
    virtual = (each.address for group in config.virtual_groups for each in group.addresses)
    return pooled | dict.fromkeys(virtual, "a virtual address")


class TakenAddresses:
    """The addresses of the default VRF that the config knows to belong to another host, or to no host."""

    def __init__(self, config: Config) -> None:
        routed = config.links_in(None)
        self._single = {address: what for (link, address), what in reserved_addresses(config).items() if link in routed}
        self._single |= {route.via: "a router" for route in config.routes if route.via and route.vrf is None}
        self._ranges: list[tuple[AddressRange, str]] = []
        for hosts in (each for section in config.sections for each in section.other_hosts(config) if not each.vrf):
            if isinstance(hosts.addresses, AddressRange):
                self._ranges.append((hosts.addresses, hosts.what))
            else:
                self._single[hosts.addresses] = hosts.what
        links = (link for link in config.twinned if link.vrf is None)
        self._subnets = Subnets(Subnet(own, link.name, None) for link in links for own in link.addresses)

    def why_not_free(self, address: IPAddress, link: str) -> str | None:
        """Returns words that complete "the address is ...", or None if a pool on that link may hold the address."""
        if address in self._single:
            return self._single[address]
        if is_martian(address) or (address.version == 6 and address.is_link_local):
            return "never routed"
        if what := next((what for hosts, what in self._ranges if address in hosts), None):
            return what
        near = max(self._subnets.covering(address), key=lambda each: each.own.network.prefixlen, default=None)
        return f"in the subnet {near.own.network} of {near.link}" if near and near.link != link else None

    def longest_free_run(self, pool: AddressRange, link: str) -> AddressRange | None:
        runs = groupby(pool, lambda address: self.why_not_free(address, link) is None)
        longest = max((list(run) for is_free, run in runs if is_free), key=len, default=[])
        return AddressRange(longest[0], longest[-1]) if longest else None

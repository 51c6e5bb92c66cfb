"""Works out which addresses a NAT pool may hold."""

from collections import defaultdict
from itertools import groupby

from appliance.config.checks import reserved_addresses
from appliance.config.model import Config
from appliance.config.subnets import Subnet, Subnets
from appliance.core.addresses import AddressRange, IPAddress, is_martian


def shared_addresses(config: Config) -> defaultdict[str | None, dict[IPAddress, str]]:
    """Returns the gateway's pool addresses and virtual addresses in each VRF, with words that say which each is."""
    found: defaultdict[str | None, dict[IPAddress, str]] = defaultdict(dict)
    for pool in config.pools:
        found[config.vrf_of(pool.link)] |= dict.fromkeys(pool.addresses, "in a NAT pool")
    for each in (each for group in config.virtual_groups for each in group.addresses):
        found[config.vrf_of(each.link)][each.address] = "a virtual address"
    return found


class TakenAddresses:
    """The addresses of each VRF that the config knows to belong to another host, or to no host."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._single = {(config.vrf_of(link), x): what for (link, x), what in reserved_addresses(config).items()}
        self._single |= {(route.vrf, route.via): "a router" for route in config.routes if route.via}
        self._ranges: defaultdict[str | None, list[tuple[AddressRange, str]]] = defaultdict(list)
        for hosts in (each for section in config.sections for each in section.other_hosts(config)):
            if isinstance(hosts.addresses, AddressRange):
                self._ranges[hosts.vrf].append((hosts.addresses, hosts.what))
            else:
                self._single[hosts.vrf, hosts.addresses] = hosts.what
        self._subnets = Subnets(Subnet(own, link.name, link.vrf) for link in config.twinned for own in link.addresses)

    def why_not_free(self, address: IPAddress, link: str) -> str | None:
        """Returns words that complete "the address is ...", or None if a pool on that link may hold the address."""
        vrf = self._config.vrf_of(link)
        if (vrf, address) in self._single:
            return self._single[vrf, address]
        if is_martian(address) or (address.version == 6 and address.is_link_local):
            return "never routed"
        if what := next((what for hosts, what in self._ranges[vrf] if address in hosts), None):
            return what
        near = max(
            self._subnets.within(vrf).covering(address), key=lambda each: each.own.network.prefixlen, default=None
        )
        return f"in the subnet {near.own.network} of {near.link}" if near and near.link != link else None

    def longest_free_run(self, pool: AddressRange, link: str) -> AddressRange | None:
        runs = groupby(pool, lambda address: self.why_not_free(address, link) is None)
        longest = max((list(run) for is_free, run in runs if is_free), key=len, default=[])
        return AddressRange(longest[0], longest[-1]) if longest else None

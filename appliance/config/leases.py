"""Adds the DHCP leases of links with `addresses: dhcp` to the config.

The DHCP client only writes each lease to a file. It is applianced that sets the address and the default route.
"""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from appliance.config import values
from appliance.config.model import Config, EthernetConfig, LinkConfig, RouteConfig, uses_dhcp
from appliance.core.addresses import IPAddress, IPInterface
from appliance.core.errors import Refused

# A lease's default route has a higher metric than a configured route has by default, so the configured route wins.
_METRIC = 1000


@dataclass(frozen=True, slots=True)
class Lease:
    address: IPInterface
    router: IPAddress | None
    name_servers: tuple[IPAddress, ...]


def _addresses(line: str) -> tuple[IPAddress, ...]:
    found = []
    for word in line.split():
        with suppress(Refused):
            found.append(values.parse_address(word))
    return tuple(found)


def read_lease(run_directory: Path, link: str, suffix: str = "lease") -> Lease | None:
    """Returns the link's current lease, if it has one. With the suffix `former`, it returns the previous lease."""
    try:
        first, routers, name_servers = (run_directory / f"{link}.{suffix}").read_text().splitlines()
        address = values.parse_link_ip(first)
    except (OSError, ValueError, Refused):
        return None
    router = next((each for each in _addresses(routers) if each in address.network and each != address.ip), None)
    return Lease(address, router, _addresses(name_servers))


def read_leases(run_directory: Path, config: Config) -> dict[str, Lease]:
    """Returns the lease of each link that has one.

    A lease that overlaps a configured subnet of its VRF is left out, so that a DHCP server cannot take over the
    cluster's routes.
    """

    def overlaps(link: str, lease: Lease) -> bool:
        fixed = (own for name in config.links_in(config.vrf_of(link)) for own in config.addresses_on(name))
        return any(lease.address.network.overlaps(own.network) for own in fixed)

    found = {link.name: read_lease(run_directory, link.name) for link in config.links if uses_dhcp(link)}
    return {name: lease for name, lease in found.items() if lease and not overlaps(name, lease)}


def _with_lease(link: LinkConfig, lease: Lease) -> LinkConfig:
    place = link.lease_place if isinstance(link, EthernetConfig) else 0
    return replace(link, addresses=(*link.addresses[:place], lease.address, *link.addresses[place:]))


def with_leases(config: Config, leases: Mapping[str, Lease]) -> Config:
    """Returns the config as if each lease's address and default route had been written into it."""
    if not leases:
        return config
    links = tuple(_with_lease(link, leases[link.name]) if link.name in leases else link for link in config.links)
    routes, earlier = [], Counter[str | None]()
    for name, lease in leases.items():
        vrf = config.vrf_of(name)
        if lease.router:
            metric = _METRIC + earlier[vrf]
            routes.append(RouteConfig(values.default_route(4), name, lease.router, None, metric, vrf, is_leased=True))
        earlier[vrf] += 1
    return replace(config, links=links, routes=(*config.routes, *routes))

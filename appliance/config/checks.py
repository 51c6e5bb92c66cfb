"""Checks a whole config for conflicts and likely mistakes, after each of its sections has been read.

A new config is refused if it has a conflict. The gateway must still start with a stored config that has one, so
`without_conflicts` makes such a config safe to run.
"""

from collections.abc import Iterator, Mapping, Sequence

from appliance.config.claims import Conflict
from appliance.config.listening import shared_ports
from appliance.config.model import Config, InfinibandConfig
from appliance.config.scalars import Mode, format_match
from appliance.core.addresses import IPAddress, is_martian
from appliance.core.errors import listed

_FABRIC_MTUS = {2048, 4096}
_IPOIB_HEADER = 4

Place = tuple[IPAddress, str | None]  # an address, and the link or the VRF in which it must be unique


def find_conflicts(config: Config) -> list[Conflict]:
    of_features = (conflict for section in config.sections for conflict in section.conflicts(config))
    return [*_in_links(config), *_in_routes(config), *shared_ports(config), *of_features]


def own_addresses(config: Config) -> dict[Place, tuple[object, str]]:
    """Returns the addresses that no other gateway may have, each with the `item` and `key` of a Conflict."""
    found: dict[Place, tuple[object, str]] = {
        (own.ip, link.name if own.is_link_local else link.vrf): (link.name, "addresses")
        for link in config.twinned
        for own in link.addresses
    }
    for section in config.sections:
        found |= {(address, None): (item, key) for item, key, address in section.own_addresses(config)}
    return found


def taken_addresses(config: Config, owners: Mapping[Place, str]) -> Iterator[Conflict]:
    """Yields a conflict for each of the config's addresses that `owners` gives to another gateway."""
    for place, (item, key) in own_addresses(config).items():
        if place in owners:
            yield Conflict(item, key, f"{owners[place]} has {place[0]} too", "give each its own, under its name")


def without_conflicts(config: Config) -> Config:
    for section in config.sections:
        config = section.made_safe(config)
    return config


def _in_links(config: Config) -> Iterator[Conflict]:
    for link in config.twinned:
        for own in (own for own in link.addresses if is_martian(own.ip)):
            yield Conflict(link.name, "addresses", f"{own.ip} is never routed", f"give {link.name} another address")


def reserved_addresses(config: Config) -> dict[tuple[str, IPAddress], str]:
    """Returns the addresses in each link's subnets that no host can have, each with a description for messages."""
    found = {}
    for link in config.twinned:
        for subnet in (own.network for own in link.addresses if own.network.num_addresses > 2):
            found[link.name, subnet[0]] = f"the address of the subnet {subnet}"
            if subnet.version == 4:
                found[link.name, subnet[-1]] = f"the broadcast address of {subnet}"
    return found


def _in_routes(config: Config) -> Iterator[Conflict]:
    reserved, hint = reserved_addresses(config), "use the address of the next router"
    virtual = {(each.link, each.address) for group in config.virtual_groups for each in group.addresses}
    for route in config.routes:
        if route.via and (what := reserved.get((route.link, route.via))):
            yield Conflict(route, "via", f"{route.via} is {what}", hint)
        elif (route.link, route.via) in virtual:
            yield Conflict(route, "via", f"{route.via} is a virtual address of the gateway", hint)


def advice(config: Config) -> list[str]:
    """Returns warnings about settings that are allowed, but are probably not what the administrator meant."""
    links = [(link.name, link.mode, link.mtu) for link in config.links if isinstance(link, InfinibandConfig)]
    rules = [(format_match(rule.match), rule.mode, rule.mtu) for rule in config.rules]
    return section_warnings(config) + [
        f"{name}: {explanation}"
        for name, mode, mtu in links + rules
        if mode is not Mode.CONNECTED and (explanation := header_explanation(mtu))
    ]


def advice_for_each(configs: Sequence[Config]) -> list[str]:
    """Returns the advice for all gateways of one file. A warning that only some of them get names those."""
    if len(configs) == 1:
        return advice(configs[0])
    found: dict[str, list[str]] = {}
    for config in configs:
        for warning in dict.fromkeys(advice(config)):
            found.setdefault(warning, []).append(config.member.name if config.member else "")
    return [each if len(names) == len(configs) else f"on {listed(names)}, {each}" for each, names in found.items()]


def section_warnings(config: Config) -> list[str]:
    return [warning for section in config.sections for warning in section.warnings(config)]


def header_explanation(mtu: int | None) -> str | None:
    if mtu is None or mtu not in _FABRIC_MTUS:
        return None
    return (
        f"{mtu} is a fabric's MTU, of which the IPoIB header takes {_IPOIB_HEADER} bytes; "
        f"datagrams on such a fabric carry {mtu - _IPOIB_HEADER}"
    )

"""Divides `nat` and `firewall` among the VRFs. All further work is done for one VRF at a time."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from ipaddress import IPv4Address, IPv6Address

from appliance.config.model import Config, RouteConfig
from appliance.core.addresses import AddressRange, merged
from appliance.features.netfilter.config.firewall import FIREWALL
from appliance.features.netfilter.config.nat import NAT, NatRule, exits_of
from appliance.features.netfilter.config.rules import FirewallRule


@dataclass(slots=True)
class VrfPolicy:
    config: Config
    vrf: str | None
    own: tuple[str, ...]  # the links and bridges of the VRF
    exits: tuple[str, ...]  # the links of the default VRF by which a tenant may leave
    include: str | None  # the site's own file, if it is meant for this VRF
    # These two are keyed by each rule's number in the config. A firewall rule names only links of `links`.
    nat: dict[int, NatRule] = field(default_factory=dict)
    rules: dict[int, FirewallRule] = field(default_factory=dict)
    outbound_only: tuple[str, ...] = ()
    routes: list[RouteConfig] = field(default_factory=list)

    def links(self, *but: str) -> tuple[str, ...]:
        return tuple(name for name in self.own + self.exits if name not in but)

    @property
    def pools(self) -> list[AddressRange]:
        """The addresses with which a tenant leaves by its exits. They overlap no others, of any VRF."""
        pools = [nat.pool for nat in self.nat.values() if nat.pool and nat.out in self.exits]
        return [
            AddressRange(kind(first), kind(last))
            for kind in (IPv4Address, IPv6Address)
            for first, last in merged((int(each.first), int(each.last)) for each in pools if type(each.first) is kind)
        ]

    @property
    def punts(self) -> bool:
        """Whether any forwarded traffic has to pass through Linux."""
        return bool(self.nat or self.include or self.outbound_only) or any(each.is_felt for each in self.rules.values())


def policies(config: Config) -> Mapping[str | None, VrfPolicy]:
    firewall, exits = FIREWALL.of(config), exits_of(config)
    found = {}
    for vrf in (None, *sorted(config.vrfs)):
        include = firewall.include if vrf in firewall.include_vrfs else None
        found[vrf] = VrfPolicy(config, vrf, config.links_in(vrf), exits.get(vrf, ()), include)
    for number, nat in enumerate(NAT.of(config), 1):
        found[nat.vrf].nat[number] = nat
    for number, rule in enumerate(firewall.rules, 1):
        for policy in map(found.__getitem__, rule.vrfs):
            if own := rule.among(policy.own + policy.exits):
                policy.rules[number] = own
    for name in firewall.outbound_only:
        found[config.vrf_of(name)].outbound_only += (name,)
    for route in config.routes:
        found[route.vrf].routes.append(route)
    return found

"""Turns the firewall's rules into stateless filters, which the dataplane applies to traffic that Linux cannot forward.

That traffic is multicast, and across a bridge also broadcast and link-local unicast. Nothing tracks its flows, so each
packet is checked as if it opened one.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from ipaddress import ip_network

from appliance.config.model import Config
from appliance.core.addresses import Ranges, merged
from appliance.features.netfilter.config.firewall import FIREWALL, has_too_many_values
from appliance.features.netfilter.config.rules import PROTOCOL_NUMBERS, Action, FirewallRule, HostMatch
from appliance.features.netfilter.config.tenants import tenant_prefixes

type _Numbered = tuple[int, FirewallRule]

_FIRST_MAPPED, _LAST_MAPPED = 0xFFFF << 32, (0x1_0000 << 32) - 1
_GROUPS = Ranges([ip_network("224.0.0.0/4"), ip_network("ff00::/8")])


@dataclass(frozen=True, slots=True)
class FilterRule:
    """One rule of a stateless filter. appliance.dataplane.varlink describes its fields."""

    number: int
    denies: bool
    from_links: int
    to_links: int
    sources: tuple[str, ...]
    destinations: tuple[str, ...]
    services: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Filter:
    scope: str
    links: tuple[str, ...]
    rules: tuple[FilterRule, ...]


def filters(config: Config) -> list[Filter]:
    rules, links = list(enumerate(FIREWALL.of(config).rules, 1)), config.links_in(None)
    bridges = tuple(bridge.name for bridge in config.bridges if bridge.vrf is None)
    tenants, for_tenants = _for_tenants(config, rules)
    if has_too_many_values(config):
        rules = for_tenants = [(1, FirewallRule(Action.DENY))]
    to_groups = [(number, rule) for number, rule in rules if _may_be_group(rule.destination)]
    found = [
        _filter("multicast", links if bridges or config.has("multicast") else (), to_groups),
        _filter("bridged", bridges, rules),
        _filter("all", tenants, for_tenants),
    ]
    return [each for each in found if each.rules]


def _for_tenants(config: Config, rules: Sequence[_Numbered]) -> tuple[tuple[str, ...], list[_Numbered]]:
    """Returns the links and the rules of the filter for VRFs.

    A new config is refused if a rule denies addresses that lie only in a VRF, but a stored one may have such a rule.
    Linux cannot apply it there, and the traffic must not pass, so the dataplane applies it.
    """
    named = {
        (id(rule), vrf)
        for rule, _, _, vrf in tenant_prefixes(config, FIREWALL.of(config))
        if rule.action is Action.DENY
    }
    denying, vrfs = {rule for rule, _ in named}, {vrf for _, vrf in named}
    links = tuple(link.name for link in config.twinned if link.vrf in vrfs)
    return links, [(number, rule) for number, rule in rules if id(rule) in denying or rule.action is Action.ALLOW]


def _may_be_group(side: HostMatch) -> bool:
    return not side.prefixes or any(map(_GROUPS.overlaps, side.prefixes))


def _filter(scope: str, links: tuple[str, ...], rules: Iterable[_Numbered]) -> Filter:
    def bits(side: HostMatch) -> int:
        return sum(1 << place for place, name in enumerate(links) if not side.links or name in side.links)

    kept = [(number, rule) for number, rule in rules if bits(rule.source) and bits(rule.destination)]
    while kept and kept[-1][1].action is Action.ALLOW:
        kept.pop()
    made = (
        FilterRule(
            number,
            rule.action is Action.DENY,
            bits(rule.source),
            bits(rule.destination),
            _addresses(rule.source),
            _addresses(rule.destination),
            _services(rule),
        )
        for number, rule in kept
    )
    return Filter(scope, links, tuple(made))


def _ends(spans: Iterable[tuple[int, int]]) -> tuple[str, ...]:
    return tuple(f"{end:x}" for span in merged(spans) for end in span)


def _addresses(side: HostMatch) -> tuple[str, ...]:
    if not side.prefixes:
        return _ends([(0, 2**128 - 1)])
    given = Ranges(side.prefixes).spans
    spans = [(first | _FIRST_MAPPED, last | _FIRST_MAPPED) for first, last in given[4]]
    # IPv4 addresses are sent in their mapped form, so that range is cut out of each IPv6 prefix.
    for first, last in given[6]:
        parts = (first, min(last, _FIRST_MAPPED - 1)), (max(first, _LAST_MAPPED + 1), last)
        spans += (part for part in parts if part[0] <= part[1])
    return _ends(spans)


def _services(rule: FirewallRule) -> tuple[str, ...]:
    if not rule.protocols:
        return _ends([(0, 0xFF_FFFF)])
    numbers = (number for each in rule.protocols for number in PROTOCOL_NUMBERS.get(each) or (int(each),))
    ports = [(each.first, each.last) for each in rule.ports] or [(0, 0xFFFF)]
    return _ends((number << 16 | first, number << 16 | last) for number in numbers for first, last in ports)

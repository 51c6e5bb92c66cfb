"""Turns the firewall's rules into stateless filters, which the dataplane applies to traffic that Linux cannot forward.

That traffic is multicast, and across a bridge also broadcast and link-local unicast. Nothing tracks its flows, so each
packet is checked as if it opened one.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from ipaddress import ip_network

from appliance.core.addresses import Ranges, merged
from appliance.features.netfilter.config.rules import PROTOCOL_NUMBERS, Action, FirewallRule, HostMatch
from appliance.features.netfilter.vrf_policy import VrfPolicy

type _Numbered = tuple[int, FirewallRule]

_FIRST_MAPPED, _LAST_MAPPED = 0xFFFF << 32, (0x1_0000 << 32) - 1
_GROUPS = Ranges([ip_network("224.0.0.0/4"), ip_network("ff00::/8")])


@dataclass(frozen=True, slots=True)
class FilterRule:
    """One rule of a stateless filter. appliance.dataplane.varlink describes its fields."""

    number: int
    denies: bool
    from_links: str
    to_links: str
    sources: tuple[str, ...]
    destinations: tuple[str, ...]
    services: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Filter:
    scope: str
    links: tuple[str, ...]
    rules: tuple[FilterRule, ...]


def filters(policy: VrfPolicy, is_too_large: bool) -> list[Filter]:
    """If the config's rules are too large for the dataplane, the filters deny everything."""
    rules, config = list(policy.rules.items()), policy.config
    bridges = tuple(name for name in policy.own if config.link(name) is None)
    if is_too_large and rules:
        rules = [(1, FirewallRule(Action.DENY))]
    to_groups = [(number, rule) for number, rule in rules if _may_be_group(rule.destination)]
    found = [
        _filter("multicast", policy.own if bridges or config.has("multicast") else (), to_groups),
        _filter("bridged", bridges, rules),
    ]
    return [each for each in found if each.rules]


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
            rule.denies,
            f"{bits(rule.source):x}",
            f"{bits(rule.destination):x}",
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

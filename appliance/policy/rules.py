"""Finds the `peers` rule that decides a host's mode, MTU or MSS.

Each setting is looked up by itself, among the rules that set it. A rule for the host's GUID wins. Otherwise the rule
that matches the fewest addresses does. The rule for `default` matches no address, but the default routes.
"""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterable
from ipaddress import ip_network
from operator import is_not
from typing import Literal

from appliance.config.model import Rule
from appliance.config.scalars import MIN_IPV6_MTU, DefaultRoutes, Guid, Mode, RuleMatch, format_match
from appliance.core.addresses import AddressRange, IPAddress, IPNetwork, prefixes_of
from appliance.core.diff import trimmed

type Setting = Literal["mode", "mtu", "mss"]

# Two addresses of one peer may match equally specific rules that disagree. The safer mode then wins, which is the one
# with the higher number here.
_CAUTION = {Mode.DATAGRAM: 2, Mode.AUTO: 1, Mode.CONNECTED: 0, None: 0}


class Rules:
    """An index of the `peers` rules. It never changes once it is made, so two of them can share their tables."""

    def __init__(self, rules: Iterable[Rule], earlier: "Rules | None" = None) -> None:
        """Indexes the rules. If only one differs from `earlier`, its tables are copied, which is far quicker."""
        self._rules = tuple(rules)
        self._by_guid: dict[int, Rule] = {}
        self.for_default: Rule | None = None
        # A range is stored as several prefixes, so rules can share a prefix. They are then in the config's order.
        self._by_prefix: dict[tuple[int, int, int], tuple[Rule, ...]] = {}
        self._lengths: list[int] = []  # the prefix lengths in use, longest first
        # These prefixes have a rule that sets an MTU or an MSS, so they affect routes.
        self.route_prefixes: set[IPNetwork] = set()
        self._in_order: list[IPNetwork] = []
        if earlier is None:
            self._build()
            return
        match trimmed(earlier._rules, self._rules, is_not)[1:]:
            case (), ():
                vars(self).update(vars(earlier))
            case (old,), ():
                self._derive(earlier, old.match, old, None)
            case (old,), (new,) if old.match == new.match:
                self._derive(earlier, old.match, old, new)
            case (), (new,) if new is self._rules[-1]:
                self._derive(earlier, new.match, None, new)
            case _:
                self._build()

    def _build(self) -> None:
        for rule in self._rules:
            if isinstance(rule.match, Guid):
                self._by_guid[rule.match.value] = rule
            elif isinstance(rule.match, DefaultRoutes):
                self.for_default = rule
            for prefix in _prefixes(rule.match):
                key = _key(prefix.network_address, prefix.prefixlen)
                self._by_prefix[key] = (*self._by_prefix.get(key, ()), rule)
                if rule.mtu or rule.mss:
                    self.route_prefixes.add(prefix)
        self._lengths = sorted({length for _, length, _ in self._by_prefix}, reverse=True)
        self._in_order = sorted(self.route_prefixes, key=_position)

    def _derive(self, earlier: "Rules", match: RuleMatch, old: Rule | None, new: Rule | None) -> None:
        """Copies the tables of `earlier`, and replaces `old` with `new`. If there is no `old`, `new` comes last."""
        self._by_guid, self._by_prefix = earlier._by_guid.copy(), earlier._by_prefix.copy()
        self.route_prefixes, self._in_order = earlier.route_prefixes.copy(), earlier._in_order.copy()
        self._lengths = sorted({*earlier._lengths, *(each.prefixlen for each in _prefixes(match))}, reverse=True)
        self.for_default = new if isinstance(match, DefaultRoutes) else earlier.for_default
        if isinstance(match, Guid) and new:
            self._by_guid[match.value] = new
        elif isinstance(match, Guid):
            del self._by_guid[match.value]
        for prefix in _prefixes(match):
            key = _key(prefix.network_address, prefix.prefixlen)
            sharing = self._by_prefix.pop(key, ())
            found = tuple(filter(None, (new if each is old else each for each in sharing) if old else (*sharing, new)))
            if found:
                self._by_prefix[key] = found
            self._set_affects_routes(prefix, any(each.mtu or each.mss for each in found))

    def _set_affects_routes(self, prefix: IPNetwork, has_bearing: bool) -> None:
        if has_bearing and prefix not in self.route_prefixes:
            self.route_prefixes.add(prefix)
            insort(self._in_order, prefix, key=_position)
        elif not has_bearing and prefix in self.route_prefixes:
            self.route_prefixes.remove(prefix)
            del self._in_order[bisect_left(self._in_order, _position(prefix), key=_position)]

    def changed_since(self, old: "Rules") -> set[IPNetwork]:
        """Returns the prefixes whose rules differ from those in `old`. Only rules for addresses are compared."""
        # Most rules are the same objects in both, and it is much quicker to skip those by identity first.
        _, gone, come = trimmed(old._rules, self._rules, is_not)
        _, gone, come = trimmed(gone, come)
        candidates = (prefix for rule in (*gone, *come) for prefix in _prefixes(rule.match))
        return {prefix for prefix in candidates if self._at(prefix) != old._at(prefix)}

    def exactly(self, match: RuleMatch) -> Rule | None:
        """Returns the rule whose match is exactly `match`, if there is one."""
        if isinstance(match, Guid):
            return self._by_guid.get(match.value)
        if isinstance(match, DefaultRoutes):
            return self.for_default
        return next((rule for rule in self._at(prefixes_of(match)[0]) if rule.match == match), None)

    def _at(self, prefix: IPNetwork) -> tuple[Rule, ...]:
        return self._by_prefix.get(_key(prefix.network_address, prefix.prefixlen), ())

    def route_prefixes_within(self, prefix: IPNetwork) -> list[IPNetwork]:
        """Returns the `route_prefixes` inside `prefix`. Their routes may be copies of the route to `prefix`."""
        if not self._in_order:
            return []
        last = _position(ip_network(prefix.broadcast_address))
        start = bisect_left(self._in_order, _position(prefix), key=_position)
        return self._in_order[start : bisect_right(self._in_order, last, key=_position)]

    def for_host(self, setting: Setting, addresses: Iterable[IPAddress], guid: int | None = None) -> Rule | None:
        """Returns the rule that decides the setting for a host with these addresses and this GUID, if any does."""
        if guid is not None and (rule := self._by_guid.get(guid)) and getattr(rule, setting):
            return rule
        found = [each for address in addresses if (each := self._narrowest(setting, address, address.max_prefixlen))]
        return min(found, key=lambda each: (each[0], -_CAUTION[each[1].mode]))[1] if found else None

    def for_prefix(self, setting: Setting, prefix: IPNetwork, by_default_route: bool = False) -> Rule | None:
        """Returns the narrowest rule that has the setting and covers the whole prefix.

        The rule for `default` counts as narrower than one for all addresses, and as wider than any other.
        """
        found = self._narrowest(setting, prefix.network_address, prefix.prefixlen)
        has_own = found and found[0] < 1 << prefix.max_prefixlen
        if by_default_route and not has_own and getattr(self.for_default, setting, None):
            return self.for_default
        return found[1] if found else None

    def _narrowest(self, setting: Setting, address: IPAddress, at_most: int) -> tuple[int, Rule] | None:
        """Returns the narrowest rule for the address that has the setting, after the number of addresses it matches.

        A range is stored as several prefixes, so the longest prefix does not always belong to the narrowest rule.
        """
        best = None
        for length in self._lengths:
            for rule in self._by_prefix.get(_key(address, length), ()) if length <= at_most else ():
                match = rule.match
                size = match.num_addresses if isinstance(match, AddressRange) else 1 << address.max_prefixlen - length
                if getattr(rule, setting) and (best is None or size < best[0]):
                    best = size, rule
        return best


def name_of(rule: Rule) -> str:
    return f"the rule for {format_match(rule.match)}"


def ruled_mtu(rule: Rule, version: int | None) -> int:
    """Returns the rule's MTU for a destination of this IP version.

    A rule for a GUID or for the default routes may cover IPv6 that no check of the config can know about, such as a
    link-local address. So IPv6's minimum is enforced here.
    """
    assert rule.mtu, "the rule was found by its MTU"
    return max(rule.mtu, MIN_IPV6_MTU) if version == 6 else rule.mtu


def _prefixes(match: RuleMatch) -> list[IPNetwork]:
    return [] if isinstance(match, Guid | DefaultRoutes) else prefixes_of(match)


def _position(prefix: IPNetwork) -> tuple[int, int, int]:
    return prefix.version, int(prefix.network_address), prefix.prefixlen


def _key(address: IPAddress, length: int) -> tuple[int, int, int]:
    return address.version, length, int(address) >> (address.max_prefixlen - length)

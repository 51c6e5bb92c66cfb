"""Finds the `peers` rule that decides a host's mode, MTU, MSS or rate.

Each setting is looked up by itself, among the rules that set it. A rule for the host's GUID wins. Otherwise the rule
that matches the fewest addresses does. The rule for `default` matches no address, but the default routes. Of two rules
that are equally narrow, a VRF's own wins over the one for every VRF.
"""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterable
from copy import copy
from ipaddress import ip_network
from itertools import filterfalse
from operator import attrgetter, is_not
from typing import Literal

from appliance.config.model import DEFAULT_VRF, Rule
from appliance.config.scalars import MIN_IPV6_MTU, DefaultRoutes, Guid, Mode, RuleMatch
from appliance.core.addresses import AddressRange, IPAddress, IPNetwork, prefixes_of
from appliance.core.diff import trimmed

type Setting = Literal["mode", "mtu", "mss", "rate"]

# Two addresses of one peer may match equally specific rules that disagree. The safer mode then wins, which is the one
# with the higher number here.
_CAUTION = {Mode.DATAGRAM: 2, Mode.AUTO: 1, Mode.CONNECTED: 0, None: 0}


class _Index:
    """The rules with the same `vrf`. It never changes once it is made, so two of them can share their tables."""

    def __init__(self, rules: Iterable[Rule], earlier: "_Index | None" = None) -> None:
        """Indexes the rules. If only one differs from `earlier`, its tables are copied, which is far quicker."""
        self._rules = tuple(rules)
        self.by_guid: dict[int, Rule] = {}
        self.for_default: Rule | None = None
        # A range is stored as several prefixes, so rules can share a prefix. They are then in the config's order.
        self._by_prefix: dict[tuple[int, int, int], tuple[Rule, ...]] = {}
        self._lengths: list[int] = []  # the prefix lengths in use, longest first
        self.route_prefixes: set[IPNetwork] = set()
        self._in_order: list[IPNetwork] = []
        self._compared: tuple[tuple[Rule, ...], set[IPNetwork]] | None = None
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
                self.by_guid[rule.match.value] = rule
            elif isinstance(rule.match, DefaultRoutes):
                self.for_default = rule
            for prefix in _prefixes(rule.match):
                key = _key(prefix.network_address, prefix.prefixlen)
                self._by_prefix[key] = (*self._by_prefix.get(key, ()), rule)
                if rule.mtu or rule.mss:
                    self.route_prefixes.add(prefix)
        self._lengths = sorted({length for _, length, _ in self._by_prefix}, reverse=True)
        self._in_order = sorted(self.route_prefixes, key=_position)

    def _derive(self, earlier: "_Index", match: RuleMatch, old: Rule | None, new: Rule | None) -> None:
        """Copies the tables of `earlier`, and replaces `old` with `new`. If there is no `old`, `new` comes last."""
        self.by_guid, self._by_prefix = earlier.by_guid.copy(), earlier._by_prefix.copy()
        self.route_prefixes, self._in_order = earlier.route_prefixes.copy(), earlier._in_order.copy()
        self._lengths = sorted({*earlier._lengths, *(each.prefixlen for each in _prefixes(match))}, reverse=True)
        self.for_default = new if isinstance(match, DefaultRoutes) else earlier.for_default
        if isinstance(match, Guid) and new:
            self.by_guid[match.value] = new
        elif isinstance(match, Guid):
            del self.by_guid[match.value]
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

    def changed_since(self, old: "_Index") -> set[IPNetwork]:
        # Every VRF asks about the common rules, so the answer is kept.
        if self._compared is None or self._compared[0] is not old._rules:
            # Most rules are the same objects in both, and it is much quicker to skip those by identity first.
            _, gone, come = trimmed(old._rules, self._rules, is_not)
            _, gone, come = trimmed(gone, come)
            candidates = (prefix for rule in (*gone, *come) for prefix in _prefixes(rule.match))
            self._compared = old._rules, {prefix for prefix in candidates if self._at(prefix) != old._at(prefix)}
        return self._compared[1]

    def exactly(self, match: RuleMatch) -> Rule | None:
        if isinstance(match, Guid):
            return self.by_guid.get(match.value)
        if isinstance(match, DefaultRoutes):
            return self.for_default
        return next((rule for rule in self._at(prefixes_of(match)[0]) if rule.match == match), None)

    def _at(self, prefix: IPNetwork) -> tuple[Rule, ...]:
        return self._by_prefix.get(_key(prefix.network_address, prefix.prefixlen), ())

    def route_prefixes_within(self, prefix: IPNetwork) -> list[IPNetwork]:
        if not self._in_order:
            return []
        last = _position(ip_network(prefix.broadcast_address))
        start = bisect_left(self._in_order, _position(prefix), key=_position)
        return self._in_order[start : bisect_right(self._in_order, last, key=_position)]

    def narrowest(self, setting: Setting, address: IPAddress, at_most: int) -> tuple[int, Rule] | None:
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


class Rules:
    """The `peers` rules, as they apply in one VRF. That is the default VRF, until `within` chooses another."""

    def __init__(self, rules: Iterable[Rule], earlier: "Rules | None" = None) -> None:
        """Indexes the rules. What has not changed since `earlier` is taken from there."""
        every = tuple(rules)
        by_vrf: dict[str | None, list[Rule]] = {None: [*filterfalse(attrgetter("vrf"), every)]}
        for rule in filter(attrgetter("vrf"), every):
            by_vrf.setdefault(rule.vrf, []).append(rule)
        known = earlier._indexes if earlier else {}
        self._indexes: dict[str | None, _Index] = {vrf: _Index(own, known.get(vrf)) for vrf, own in by_vrf.items()}
        self._own, self._common = self._indexes.get(DEFAULT_VRF, _NO_RULES), self._indexes[None]

    def within(self, vrf: str | None) -> "Rules":
        if (own := self._indexes.get(vrf or DEFAULT_VRF, _NO_RULES)) is self._own:
            return self
        view = copy(self)
        view._own = own
        return view

    @property
    def _used(self) -> tuple[_Index, ...]:
        return (self._common,) if self._own is _NO_RULES else (self._own, self._common)

    @property
    def route_prefixes(self) -> set[IPNetwork]:
        """The prefixes that have a rule with an MTU or an MSS, and so affect routes."""
        return self._own.route_prefixes | self._common.route_prefixes

    def affects_route(self, prefix: IPNetwork) -> bool:
        return any(prefix in index.route_prefixes for index in self._used)

    def route_prefixes_within(self, prefix: IPNetwork) -> list[IPNetwork]:
        """Returns the `route_prefixes` inside `prefix`. Their routes may be copies of the route to `prefix`."""
        return [each for index in self._used for each in index.route_prefixes_within(prefix)]

    def changed_since(self, old: "Rules") -> set[IPNetwork]:
        """Returns the prefixes whose rules differ from those in `old`. Only rules for addresses are compared."""
        return self._own.changed_since(old._own) | self._common.changed_since(old._common)

    def exactly(self, match: RuleMatch, vrf: str | None = None) -> Rule | None:
        """Returns the rule that has exactly this `match` and this `vrf`, if there is one."""
        return self._indexes.get(vrf, _NO_RULES).exactly(match)

    def for_default(self, setting: Setting) -> Rule | None:
        return next((each.for_default for each in self._used if getattr(each.for_default, setting, None)), None)

    def for_host(self, setting: Setting, addresses: Iterable[IPAddress], guid: int | None = None) -> Rule | None:
        """Returns the rule that decides the setting for a host with these addresses and this GUID, if any does."""
        for index in self._used if guid is not None else ():
            if (rule := index.by_guid.get(guid or 0)) and getattr(rule, setting):
                return rule
        found = [each for address in addresses if (each := self._narrowest(setting, address, address.max_prefixlen))]
        return min(found, key=lambda each: (each[0], -_CAUTION[each[1].mode]))[1] if found else None

    def for_prefix(self, setting: Setting, prefix: IPNetwork, by_default_route: bool = False) -> Rule | None:
        """Returns the narrowest rule that has the setting and covers the whole prefix.

        The rule for `default` counts as narrower than one for all addresses, and as wider than any other.
        """
        found = self._narrowest(setting, prefix.network_address, prefix.prefixlen)
        has_own = found and found[0] < 1 << prefix.max_prefixlen
        if by_default_route and not has_own and (rule := self.for_default(setting)):
            return rule
        return found[1] if found else None

    def _narrowest(self, setting: Setting, address: IPAddress, at_most: int) -> tuple[int, Rule] | None:
        common = self._common.narrowest(setting, address, at_most)
        own = None if self._own is _NO_RULES else self._own.narrowest(setting, address, at_most)
        return own if own and (common is None or own[0] <= common[0]) else common


def name_of(rule: Rule) -> str:
    return f"the rule for {rule.title}"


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


_NO_RULES = _Index(())

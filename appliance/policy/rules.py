"""Finds the `peers` rule that governs a setting: a GUID first, then the one with the fewest addresses."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from ipaddress import ip_network
from typing import Literal

from appliance.addresses import IPAddress, IPNetwork, prefixes_of
from appliance.config.model import Guid, Mode, Rule

type Setting = Literal["mode", "mtu", "mss"]

# Equally specific rules on two addresses of one peer may disagree. The mode that always works wins.
_CAUTION = {Mode.DATAGRAM: 2, Mode.AUTO: 1, Mode.CONNECTED: 0, None: 0}


class Rules:
    def __init__(self, rules: Iterable[Rule]) -> None:
        self._by_guid: dict[int, Rule] = {}
        self._by_prefix: dict[tuple[int, int, int], list[tuple[int, Rule]]] = {}
        # The prefixes whose rule has a bearing on routes.
        self.route_prefixes: set[IPNetwork] = set()
        for rule in rules:
            match = rule.match
            if isinstance(match, Guid):
                self._by_guid[match.value] = rule
                continue
            for prefix in prefixes_of(match):
                key = _key(prefix.network_address, prefix.prefixlen)
                self._by_prefix.setdefault(key, []).append((match.num_addresses, rule))
                if rule.mtu or rule.mss:
                    self.route_prefixes.add(prefix)
        self._lengths = sorted({length for _, length, _ in self._by_prefix}, reverse=True)
        self._in_order = sorted(self.route_prefixes, key=_position)

    def route_prefixes_within(self, prefix: IPNetwork) -> list[IPNetwork]:
        """Those whose route may come from the route to `prefix`."""
        if not self._in_order:
            return []
        last = _position(ip_network(prefix.broadcast_address))
        start = bisect_left(self._in_order, _position(prefix), key=_position)
        return self._in_order[start : bisect_right(self._in_order, last, key=_position)]

    def for_host(self, setting: Setting, addresses: Iterable[IPAddress], guid: int | None = None) -> Rule | None:
        if guid is not None and (rule := self._by_guid.get(guid)) and getattr(rule, setting):
            return rule
        found = [each for address in addresses if (each := self._narrowest(setting, address, address.max_prefixlen))]
        return min(found, key=lambda each: (each[0], -_CAUTION[each[1].mode]))[1] if found else None

    def for_prefix(self, setting: Setting, prefix: IPNetwork) -> Rule | None:
        """The rule that covers the whole of the prefix."""
        found = self._narrowest(setting, prefix.network_address, prefix.prefixlen)
        return found[1] if found else None

    def _narrowest(self, setting: Setting, address: IPAddress, at_most: int) -> tuple[int, Rule] | None:
        """With the rule comes its number of addresses. A range lies here in pieces, so the longest prefix may lose."""
        best = None
        for length in self._lengths:
            for size, rule in self._by_prefix.get(_key(address, length), ()) if length <= at_most else ():
                if getattr(rule, setting) and (best is None or size < best[0]):
                    best = size, rule
        return best


def _position(prefix: IPNetwork) -> tuple[int, int, int]:
    return prefix.version, int(prefix.network_address), prefix.prefixlen


def _key(address: IPAddress, length: int) -> tuple[int, int, int]:
    return address.version, length, int(address) >> (address.max_prefixlen - length)

"""Makes Linux avoid the dead next hops that the dataplane avoids. Every function here blocks.

Linux forwards the traffic under NAT and the firewall, and would keep using a route whose link has no carrier or whose
router is dead. So we put the route that it should use, called a detour, into our own routing table. For each prefix
length in that table, we add two policy rules before the main table's rule. The first uses any route of the main table
that has a longer prefix, and the second uses our table.
"""

import errno
import os
from collections import Counter
from collections.abc import Collection, Mapping

from pyroute2.netlink import NLM_F_CREATE, NLM_F_EXCL
from pyroute2.netlink.rtnl import RTM_DELRULE, RTM_NEWRULE

from appliance.core.addresses import IPNetwork
from appliance.linux import route_writing, routes, rtnetlink
from appliance.linux.base_rules import FRA_PRIORITY, FRA_PROTOCOL, FRA_TABLE, list_rules, rule_header
from appliance.linux.route_writing import FAMILIES, PROTOCOL, Request, number
from appliance.linux.routes import MAIN_TABLE, STEERING_TABLE, Hop

type Detour = tuple[tuple[Hop, ...], int | None]  # the next hops, and the route's MTU
type _Length = tuple[int, int]  # an IP version, and a prefix length

FIRST_PRIORITY = 32400  # Our last rule has priority 32657, and the main table's rule has 32766.

_METRIC = 1
_FRA_SUPPRESS_PREFIXLEN = 14
_OURS = bytes([PROTOCOL])


def _rules(length: _Length) -> list[bytes]:
    version, bits = length
    return [
        rule_header(version)
        + rtnetlink.attribute(FRA_PROTOCOL, _OURS)
        + number(FRA_PRIORITY, FIRST_PRIORITY + 2 * (128 - bits) + place)
        + number(FRA_TABLE, table)
        + (number(_FRA_SUPPRESS_PREFIXLEN, bits - place) if bits >= place else b"")
        for place, table in enumerate((MAIN_TABLE, STEERING_TABLE))
    ]


def _lengths_with_rules() -> set[_Length]:
    found = set()
    for version in FAMILIES:
        for rule in list_rules(version):
            if rule.get(FRA_PROTOCOL) == _OURS:
                found.add((version, 128 - (int.from_bytes(rule[FRA_PRIORITY], "little") - FIRST_PRIORITY) // 2))
    return found


class Steering:
    def __init__(self, present: Collection[IPNetwork]) -> None:
        """`present` lists the prefixes that are already in our table. The first `change` must name them all."""
        self._present = set(present)
        self._lengths = Counter((each.version, each.prefixlen) for each in present)

    def change(self, detours: Mapping[IPNetwork, Detour | None]) -> list[str]:
        """Installs the detours, and removes each prefix whose detour is None. Returns any errors."""
        requests: list[Request] = []
        for to, detour in detours.items():
            key = STEERING_TABLE, to, _METRIC
            self._lengths[to.version, to.prefixlen] += bool(detour) - (to in self._present)
            (self._present.add if detour else self._present.discard)(to)
            requests.append(route_writing.addition(key, *detour, True, True) if detour else route_writing.removal(key))
        wanted = set(+self._lengths)
        requests += ((RTM_NEWRULE, NLM_F_CREATE | NLM_F_EXCL, rule) for each in wanted for rule in _rules(each))
        requests += ((RTM_DELRULE, 0, rule) for each in _lengths_with_rules() - wanted for rule in _rules(each)[::-1])
        errors = rtnetlink.request_each(requests).values()
        return [os.strerror(code) for code in errors if code not in {errno.EEXIST, errno.ESRCH, errno.ENOENT}]


def clear() -> None:
    present = [each.to for each in routes.list_routes(routes.NextHopObjects()) if each.table == STEERING_TABLE]
    Steering(present).change(dict.fromkeys(present))

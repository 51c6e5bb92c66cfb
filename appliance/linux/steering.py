"""Makes Linux avoid the dead next hops that the dataplane avoids. Every function here blocks.

Linux forwards the traffic under NAT and the firewall, and would keep using a route whose link has no carrier or whose
router is dead. So we put the route that it should use, called a detour, into our own routing table. For each prefix
length in that table, we add two policy rules before the main table's rule. The first uses any route of the main table
that has a longer prefix, and the second uses our table.

Each VRF has such a table too. Its rules match the mark that our nftables rules give the tenant's packets.
"""

import errno
import os
from collections import Counter
from collections.abc import Mapping

from pyroute2.netlink import NLM_F_CREATE, NLM_F_EXCL
from pyroute2.netlink.rtnl import RTM_DELRULE, RTM_NEWRULE

from appliance.core.addresses import IPNetwork
from appliance.linux import route_writing, routes, rtnetlink
from appliance.linux.base_rules import FRA_PRIORITY, FRA_PROTOCOL, FRA_TABLE, list_rules, marked_for, rule_header
from appliance.linux.route_writing import FAMILIES, PROTOCOL, Request, number
from appliance.linux.routes import MAIN_TABLE, STEERED_TABLES, Hop

type Detour = tuple[tuple[Hop, ...], int | None]  # the next hops, and the route's MTU
type Place = tuple[int, IPNetwork]  # the main table or a VRF's, and a prefix
type _Length = tuple[int, int, int]  # such a table, an IP version, and a prefix length
type _Rule = tuple[int, int, int]  # a priority, an IP version, and the table that the rule looks in

# This sends a look-up on to the next rule. A VRF's `throw` routes do that as well, so without this copy of them a wider
# detour would take their traffic.
THROW: Detour = (), None

FIRST_PRIORITY = 32400  # Our last rule has priority 32657, and the main table's rule has 32766.
_FIRST_FOR_VRFS = 700  # The last has priority 957, and the rules that lead to the VRFs' own tables begin at 999.

_METRIC = 1
_FRA_SUPPRESS_PREFIXLEN = 14
_OURS = bytes([PROTOCOL])
_STEERING_TABLES = {steered: steering for steering, steered in STEERED_TABLES.items()}


def _first_priority(table: int) -> int:
    return FIRST_PRIORITY if table == MAIN_TABLE else _FIRST_FOR_VRFS


def _rules(length: _Length) -> tuple[_Rule, _Rule]:
    table, version, bits = length
    priority = _first_priority(table) + 2 * (128 - bits)
    return (priority, version, table), (priority + 1, version, _STEERING_TABLES[table])


def _body(rule: _Rule) -> bytes:
    priority, version, table = rule
    steered = STEERED_TABLES.get(table, table)
    longest_suppressed = 128 - (priority - _first_priority(steered) + 1) // 2
    return (
        rule_header(version)
        + rtnetlink.attribute(FRA_PROTOCOL, _OURS)
        + number(FRA_PRIORITY, priority)
        + number(FRA_TABLE, table)
        + (marked_for(steered) if steered != MAIN_TABLE else b"")
        + (number(_FRA_SUPPRESS_PREFIXLEN, longest_suppressed) if longest_suppressed >= 0 else b"")
    )


def _present_rules() -> set[_Rule]:
    return {
        (int.from_bytes(rule[FRA_PRIORITY], "little"), version, int.from_bytes(rule[FRA_TABLE], "little"))
        for version in FAMILIES
        for rule in list_rules(version)
        if rule.get(FRA_PROTOCOL) == _OURS
    }


class Steering:
    def __init__(self) -> None:
        """The first `change` must name every prefix that is already in our tables."""
        self._detoured: set[Place] = set()
        self._lengths: Counter[_Length] = Counter()

    def change(self, detours: Mapping[Place, Detour | None]) -> list[str]:
        """Installs the detours, and removes each prefix whose detour is None. Returns any errors."""
        requests: list[Request] = []
        for place, detour in detours.items():
            table, to = place
            key, needs_rules = (_STEERING_TABLES[table], to, _METRIC), detour not in {None, THROW}
            self._lengths[table, to.version, to.prefixlen] += needs_rules - (place in self._detoured)
            (self._detoured.add if needs_rules else self._detoured.discard)(place)
            if detour is None:
                requests.append(route_writing.removal(key))
            else:
                requests.append(
                    route_writing.addition(key, *detour, True, True) if needs_rules else route_writing.throw(key)
                )
        wanted, present = {rule for each in +self._lengths for rule in _rules(each)}, _present_rules()
        requests += ((RTM_NEWRULE, NLM_F_CREATE | NLM_F_EXCL, _body(rule)) for rule in sorted(wanted - present))
        requests += ((RTM_DELRULE, 0, _body(rule)) for rule in sorted(present - wanted, reverse=True))
        errors = rtnetlink.request_each(requests).values()
        return [os.strerror(code) for code in errors if code not in {errno.EEXIST, errno.ESRCH, errno.ENOENT}]


def clear() -> None:
    present = (each for each in routes.list_routes(routes.NextHopObjects()) if each.table in STEERED_TABLES)
    Steering().change({(STEERED_TABLES[each.table], each.to): None for each in present})

"""Has Linux route the tenants' packets that it forwards. Every function here blocks.

A `throw` route in a tenant's table passes the look-up on to the main table, for the destinations that NAT lets the
tenant reach. A policy rule routes by the tenant's table whatever has its mark, such as an answer from outside. The
gateway's own packets in a VRF have no mark, and may not follow a `throw`.
"""

import errno
import os
from collections.abc import Collection, Mapping

from pyroute2.netlink import NLM_F_CREATE, NLM_F_EXCL
from pyroute2.netlink.rtnl import RTM_DELROUTE, RTM_DELRULE, RTM_GETROUTE, RTM_NEWROUTE, RTM_NEWRULE

from appliance.core.addresses import IPNetwork
from appliance.linux import routes, rtnetlink, vrfs
from appliance.linux.base_rules import (
    FRA_L3MDEV,
    FRA_PRIORITY,
    FRA_PROTOCOL,
    FRA_TABLE,
    list_rules,
    marked_for,
    rule_header,
)
from appliance.linux.route_writing import FAMILIES, Request, number
from appliance.linux.routes import LOCAL_TABLE, THROW_PROTOCOL

type Throws = Mapping[int, Collection[IPNetwork]]  # by table, for each tenant whose packets Linux forwards
type _Rule = tuple[int, int]  # a priority, and a table or 0

# Linux's rule for the VRFs has priority 1000. Its rule for the gateway's own addresses comes first, where it would take
# a tenant's packets if a host has one of the default VRF's addresses. So we move it behind the others.
_BY_MARK, _UNMARKED, _LOCAL = 999, 1001, 1002
_UNREACHABLE, _THROW, _SCOPE_ANY = 7, 9, 255
_METRIC = vrfs.LAST_RESORT_METRIC - 1  # Any route of the tenant's own to the same prefix wins.
_OURS = bytes([THROW_PROTOCOL])
_CREATE = NLM_F_CREATE | NLM_F_EXCL


def _rule_body(version: int, rule: _Rule) -> bytes:
    priority, table = rule
    common = number(FRA_PRIORITY, priority) + rtnetlink.attribute(FRA_PROTOCOL, _OURS)
    if priority == _LOCAL:
        return rule_header(version) + common + number(FRA_TABLE, table)
    mark = marked_for(table)
    if priority == _BY_MARK:
        return rule_header(version) + common + mark + number(FRA_TABLE, table)
    return rule_header(version, _UNREACHABLE) + common + mark + rtnetlink.attribute(FRA_L3MDEV, b"\1")


def _rule_changes(version: int, tables: Collection[int]) -> list[Request]:
    def read(rule: dict[int, bytes]) -> _Rule:
        priority, table = (int.from_bytes(rule.get(kind, b""), "little") for kind in (FRA_PRIORITY, FRA_TABLE))
        return priority, table

    rules = list_rules(version)
    present = {read(each) for each in rules if each.get(FRA_PROTOCOL) == _OURS}
    wanted = {(_UNMARKED, 0), (_LOCAL, LOCAL_TABLE), *((_BY_MARK, table) for table in tables)} if tables else set()
    first_local = rule_header(version) + number(FRA_PRIORITY, 0) + number(FRA_TABLE, LOCAL_TABLE)
    has_first_local = (0, LOCAL_TABLE) in map(read, rules)
    changes = [(RTM_NEWRULE, _CREATE, _rule_body(version, each)) for each in sorted(wanted - present)]
    if tables and has_first_local:
        changes.append((RTM_DELRULE, 0, first_local))
    elif not tables and not has_first_local and (_LOCAL, LOCAL_TABLE) in present:
        changes.append((RTM_NEWRULE, _CREATE, first_local))
    return changes + [(RTM_DELRULE, 0, _rule_body(version, each)) for each in present - wanted]


def _header(version: int, length: int = 0, scope: int = 0) -> bytes:
    return routes.RTMSG.pack(FAMILIES[version], length, 0, 0, 0, THROW_PROTOCOL, scope, _THROW, 0)


def _route_changes(version: int, throws: Throws) -> tuple[list[Request], list[Request]]:
    def body(table: int, to: IPNetwork, scope: int = 0) -> bytes:
        place = number(routes.RTA_TABLE, table) + number(routes.RTA_PRIORITY, _METRIC)
        return (
            _header(version, to.prefixlen, scope)
            + rtnetlink.attribute(routes.RTA_DST, to.network_address.packed)
            + place
        )

    found = (
        routes.parse_route(each, routes.NextHopObjects())
        for each in rtnetlink.dump_matching(RTM_GETROUTE, _header(version))
    )
    present = {(each.table, each.to) for each in found if each}
    wanted = {(table, to) for table, prefixes in throws.items() for to in prefixes if to.version == version}
    additions = [(RTM_NEWROUTE, _CREATE, body(*each)) for each in wanted - present]
    return additions, [(RTM_DELROUTE, 0, body(*each, _SCOPE_ANY)) for each in present - wanted]


def lacks_rules(tables: Collection[int]) -> bool:
    return any(_rule_changes(version, tables) for version in FAMILIES)


def set_up(throws: Throws) -> None:
    """Adds and removes our routes and rules until just these tenants have them."""
    for version in FAMILIES:
        additions, removals = _route_changes(version, throws)
        requests = [*removals, *_rule_changes(version, throws), *additions]
        for code in set(rtnetlink.request_each(requests).values()) - {errno.EEXIST, errno.ESRCH, errno.ENOENT}:
            raise OSError(code, os.strerror(code))

"""Keeps the policy rules that Linux starts with, which "ip rule flush" deletes. Every function here blocks.

Without them, Linux routes neither its own packets nor those under NAT or the firewall.
"""

import errno
import os

from pyroute2.netlink import NLM_F_CREATE, NLM_F_EXCL
from pyroute2.netlink.rtnl import RTM_GETRULE, RTM_NEWRULE

from appliance.linux import routes, rtnetlink
from appliance.linux.route_writing import FAMILIES, PROTOCOL, number
from appliance.linux.vrfs import TABLE_BITS

FRA_PRIORITY, FRA_TABLE, FRA_PROTOCOL, TO_TABLE = 6, 15, 21, 1
FRA_L3MDEV, _FRA_FWMARK, _FRA_FWMASK = 19, 10, 16
_OF_THROWS = bytes([routes.THROW_PROTOCOL])
_OF_VRF = "the VRF's table"
# Each rule's priority, and the attribute that names its table.
_RULES = {
    "the table local": (0, number(FRA_TABLE, routes.LOCAL_TABLE)),
    _OF_VRF: (1000, rtnetlink.attribute(FRA_L3MDEV, b"\1")),
    "the table main": (32766, number(FRA_TABLE, routes.MAIN_TABLE)),
}


def list_rules(version: int) -> list[dict[int, bytes]]:
    bodies = rtnetlink.dump(RTM_GETRULE, bytes([FAMILIES[version]]).ljust(routes.RTMSG.size, b"\0"))
    return [rtnetlink.attributes(body, routes.RTMSG.size) for body in bodies]


def rule_header(version: int, action: int = TO_TABLE) -> bytes:
    return routes.RTMSG.pack(FAMILIES[version], 0, 0, 0, 0, 0, 0, action, 0)


def marked_for(table: int) -> bytes:
    """Returns the attributes that limit a rule to the packets whose mark names this table, or with 0 none."""
    return number(_FRA_FWMARK, table) + number(_FRA_FWMASK, TABLE_BITS)


def missing(has_vrfs: bool) -> list[tuple[int, str]]:
    """Returns the IP version and the table of each rule that is gone. A site may have given one another priority."""
    found = []
    for version in FAMILIES:
        rules = [each for each in list_rules(version) if each.get(FRA_PROTOCOL) != bytes([PROTOCOL])]
        rules = [each for each in rules if not (FRA_L3MDEV in each and each.get(FRA_PROTOCOL) == _OF_THROWS)]
        for name, (_, table) in _RULES.items():
            if (has_vrfs or name != _OF_VRF) and not any(
                rtnetlink.attributes(table).items() <= x.items() for x in rules
            ):
                found.append((version, name))
    return found


def restore(has_vrfs: bool) -> None:
    bodies = (
        rule_header(version) + number(FRA_PRIORITY, _RULES[name][0]) + _RULES[name][1]
        for version, name in missing(has_vrfs)
    )
    requests = [(RTM_NEWRULE, NLM_F_CREATE | NLM_F_EXCL, body) for body in bodies]
    for code in set(rtnetlink.request_each(requests).values()) - {errno.EEXIST}:
        raise OSError(code, os.strerror(code))

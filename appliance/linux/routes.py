"""Reads the kernel's routes, with every attribute that affects forwarding."""

import socket
import struct
import sys
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from ipaddress import IPv4Network, IPv6Network, ip_address
from typing import NamedTuple

from pyroute2.netlink.rtnl import RTM_GETROUTE

from appliance.core.addresses import IPAddress, IPNetwork, is_mapped, is_never_routed
from appliance.core.limits import MAX_MULTIPATH
from appliance.linux import rtnetlink, vrfs
from appliance.policy.routes import NextHop, Route, RouteType


class Hop(NamedTuple):
    interface: int
    via: IPAddress | None
    weight: int = 1


class NextHops(NamedTuple):
    hops: tuple[Hop, ...]  # only the next hops that are alive
    interfaces: tuple[int, ...]  # including those of dead next hops, which may come back
    is_tunnel: bool = False


RTMSG = struct.Struct("=8BI")
RTNEXTHOP = struct.Struct("=HBBi")
RTA_DST, RTA_OIF, RTA_GATEWAY, RTA_PRIORITY, RTA_METRICS, RTA_MULTIPATH, RTA_TABLE, RTA_VIA = 1, 4, 5, 6, 8, 9, 15, 18
RTAX_MTU = 2
_RTA_SRC, _RTA_PREF, _RTA_ENCAP, _RTA_NH_ID = 2, 20, 22, 30
_RTM_GETNEXTHOP = 106
_NHMSG_SIZE = 8
_NHA_ID, _NHA_GROUP, _NHA_OIF, _NHA_GATEWAY, _NHA_ENCAP = 1, 2, 5, 6, 8
_GROUP_MEMBER = struct.Struct("=IBB2x")  # the ID, and the low and high byte of the weight minus one
_PREFERENCES = {1: -1, 3: 1}  # An IPv6 router preference of high ranks earlier, and one of low ranks later.
_NETWORKS: dict[int, type[IPv4Network | IPv6Network]] = {socket.AF_INET: IPv4Network, socket.AF_INET6: IPv6Network}
_SPECIAL_FIRST_BYTES = {bytes([first]) for first in (0, 127, *range(224, 256))}
MAIN_TABLE = 254
THROW_PROTOCOL = 74  # This marks the routes and rules by which NAT leads out of a VRF.
# This maps each table of steering.py to the table whose detours it holds.
STEERED_TABLES = {7298: MAIN_TABLE} | {table + 1000: table for table in vrfs.TABLES}
_DEFAULT_TABLE, LOCAL_TABLE = 253, 255
_RTM_F_CLONED = 0x200
_RTNH_F_DEAD = 1
_TYPES = {
    1: RouteType.FORWARD,
    2: RouteType.LOCAL,
    3: RouteType.LOCAL,  # broadcast
    4: RouteType.LOCAL,  # anycast
    6: RouteType.BLACKHOLE,
    7: RouteType.UNREACHABLE,
    8: RouteType.PROHIBIT,
    9: RouteType.UNREACHABLE,  # throw, which the dataplane follows only if it is ours
}


@dataclass(frozen=True, slots=True)
class KernelRoute:
    to: IPNetwork
    type: RouteType
    table: int  # The local table counts as part of the main one.
    metric: int
    protocol: int
    hops: tuple[Hop, ...]
    mtu: int | None
    interfaces: tuple[int, ...] = field(compare=False)  # including those of dead next hops, which may come back
    preference: int = 0
    why_not: str | None = None  # why the dataplane cannot use this route
    condition: str | None = None  # which packets the route applies to, if not to all

    @property
    def rank(self) -> tuple[bool, int, int]:
        """Returns the route's rank. Among several routes to one prefix, the one with the lowest rank wins."""
        return self.type is not RouteType.LOCAL, self.metric, self.preference

    def as_route(self, twins: Mapping[int, str], management: int | None) -> Route:
        if self.why_not or self.interfaces == (management,):
            return Route(self.to, RouteType.UNREACHABLE)
        if self.type is not RouteType.FORWARD:
            return Route(self.to, self.type)
        if len(self.hops) == 1 and self.hops[0].interface in twins:  # This is a shortcut for the usual case.
            return Route(self.to, self.type, twins[self.hops[0].interface], self.hops[0].via, self.mtu)
        hops = [NextHop(twins[index], via, weight) for index, via, weight in self.hops if index in twins]
        return Route(self.to, self.type, mtu=self.mtu).through(hops)


class NextHopObjects:
    """The kernel's next-hop objects. A route may refer to one of them instead of listing its own next hops."""

    def __init__(self) -> None:
        self._attributes: dict[int, dict[int, bytes]] = {}
        self.interfaces: set[int] = set()

    def record(self, body: bytes) -> bool:
        """Records a next-hop object from a netlink message, and returns whether that changed an existing one."""
        found = rtnetlink.attributes(body, _NHMSG_SIZE)
        own = {kind: found[kind] for kind in (_NHA_GROUP, _NHA_OIF, _NHA_GATEWAY, _NHA_ENCAP) if kind in found}
        self.interfaces.add(_number(found.get(_NHA_OIF)))
        old, self._attributes[_number(found[_NHA_ID])] = self._attributes.get(_number(found[_NHA_ID]), own), own
        return old != own

    def next_hops(self, number: int) -> NextHops:
        group = self._attributes.get(number, {}).get(_NHA_GROUP)
        members = [(each, 1 + low + 256 * high) for each, low, high in _GROUP_MEMBER.iter_unpack(group or b"")]
        found = [(self._attributes.get(each, {}), weight) for each, weight in members or [(number, 1)]]
        hops = [Hop(_number(own.get(_NHA_OIF)), _address(own.get(_NHA_GATEWAY)), weight) for own, weight in found]
        return NextHops(
            _distinct(hops), tuple(hop.interface for hop in hops), any(_NHA_ENCAP in own for own, _ in found)
        )


def parse_route(body: bytes, objects: NextHopObjects) -> KernelRoute | None:
    """Parses a route from a netlink message. Returns None if the route does not affect our forwarding."""
    family, length, source_length, tos, _, protocol, _, type_code, flags = RTMSG.unpack_from(body)
    if family not in _NETWORKS or flags & _RTM_F_CLONED:
        return None
    found = rtnetlink.attributes(body, RTMSG.size)
    table, kind, condition = _number(found[RTA_TABLE]), _TYPES.get(type_code), None
    if protocol == THROW_PROTOCOL and kind is RouteType.UNREACHABLE and table in vrfs.TABLES:
        kind = RouteType.THROW
    if table == _DEFAULT_TABLE:
        table, condition = MAIN_TABLE, "is in the table default"
    elif table == LOCAL_TABLE:
        table = MAIN_TABLE
    elif table != MAIN_TABLE and table not in vrfs.TABLES and table not in STEERED_TABLES:
        return None
    destination = found.get(RTA_DST, b"")
    to = _NETWORKS[family]((int.from_bytes(destination), length), strict=False)
    is_own_link_local = kind is RouteType.LOCAL and to.version == 6 and destination[:1] == b"\xfe"
    # Testing the first byte first saves the slow tests for nearly every route.
    if destination[:1] in _SPECIAL_FIRST_BYTES and (is_mapped(to) or is_never_routed(to)) and not is_own_link_local:
        return None
    if source_length:
        condition = f"is only for packets from {_address(found[_RTA_SRC])}/{source_length}"
    elif tos:
        condition = f"is only for packets with TOS {tos:#04x}"
    if _RTA_NH_ID in found:
        next_hops = objects.next_hops(_number(found[_RTA_NH_ID]))
    else:
        next_hops = _next_hops(found.get(RTA_MULTIPATH), found.get(RTA_OIF), _router(found), _RTA_ENCAP in found)
    return KernelRoute(
        to,
        kind or RouteType.UNREACHABLE,
        table,
        _number(found.get(RTA_PRIORITY)),
        protocol,
        next_hops.hops,
        _number(rtnetlink.attributes(found[RTA_METRICS]).get(RTAX_MTU)) or None if RTA_METRICS in found else None,
        next_hops.interfaces,
        _PREFERENCES.get(_number(found.get(_RTA_PREF)), 0),
        _why_unsupported(kind, next_hops),
        condition,
    )


def _why_unsupported(kind: RouteType | None, next_hops: NextHops) -> str | None:
    if kind is None:
        return "is of a type that is not for unicast"
    if next_hops.is_tunnel:
        return "asks for encapsulation"
    return f"has more than {MAX_MULTIPATH} next hops" if len(next_hops.hops) > MAX_MULTIPATH else None


def _number(value: bytes | None) -> int:
    return int.from_bytes(value or b"", sys.byteorder)


def _address(value: bytes | None) -> IPAddress | None:
    return ip_address(value) if value else None


def _router(found: dict[int, bytes]) -> bytes | None:
    """Returns the next hop's address. If it is of the other IP family, it is in RTA_VIA after the family's number."""
    return found[RTA_VIA][2:] if RTA_VIA in found else found.get(RTA_GATEWAY)


def _distinct(hops: list[Hop]) -> tuple[Hop, ...]:
    """Merges the next hops that are listed more than once, and adds up their weights."""
    weights: Counter[tuple[int, IPAddress | None]] = Counter()
    for hop in hops:
        weights[hop.interface, hop.via] += hop.weight
    return tuple(Hop(*way, weight) for way, weight in weights.items())


@lru_cache(maxsize=4096)
def _next_hops(multipath: bytes | None, interface: bytes | None, router: bytes | None, is_tunnel: bool) -> NextHops:
    """Parses a route's next hops. The result is cached, since the routes of a large table share few next hops."""
    if not multipath:
        return NextHops((Hop(_number(interface), _address(router)),), (_number(interface),), is_tunnel)
    hops, interfaces, offset = [], [], 0
    while offset < len(multipath):
        size, flags, weight, index = RTNEXTHOP.unpack_from(multipath, offset)
        found = rtnetlink.attributes(multipath[offset : offset + size], RTNEXTHOP.size)
        if not flags & _RTNH_F_DEAD:
            hops.append(Hop(index, _address(_router(found)), weight + 1))
        interfaces.append(index)
        is_tunnel |= _RTA_ENCAP in found
        offset += size
    return NextHops(_distinct(hops), tuple(interfaces), is_tunnel)


def list_next_hop_objects() -> NextHopObjects:
    objects = NextHopObjects()
    for body in rtnetlink.dump(_RTM_GETNEXTHOP, bytes(_NHMSG_SIZE)):
        objects.record(body)
    return objects


def list_routes(objects: NextHopObjects) -> list[KernelRoute]:
    dumps = (rtnetlink.dump(RTM_GETROUTE, bytes([family]).ljust(RTMSG.size, b"\0")) for family in _NETWORKS)
    return [route for dump in dumps for body in dump if (route := parse_route(body, objects))]

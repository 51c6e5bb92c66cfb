"""Routes in the kernel: reading them, and installing the config's."""

import errno
import os
import socket
import struct
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from ipaddress import IPv4Network, IPv6Network, ip_address
from typing import Any

from pyroute2 import NetlinkError
from pyroute2.netlink.rtnl import RTM_GETROUTE

from appliance.addresses import IPAddress, IPNetwork
from appliance.config.model import RouteConfig
from appliance.linux import rtnetlink, vrfs
from appliance.linux.kernel import Netlink
from appliance.policy.routes import NextHop, Route, RouteType

# Marks the config's routes as ours. No routing daemon has this number.
PROTOCOL = 73

type Hops = tuple[tuple[int, IPAddress | None], ...]  # interface index and router

_RTMSG = struct.Struct("=8BI")
_RTNEXTHOP = struct.Struct("=HBxi")
_RTA_DST, _RTA_OIF, _RTA_GATEWAY, _RTA_PRIORITY, _RTA_METRICS, _RTA_MULTIPATH, _RTA_VIA = 1, 4, 5, 6, 8, 9, 18
_RTA_TABLE = 15
_RTAX_MTU = 2
_NETWORKS: dict[int, type[IPv4Network | IPv6Network]] = {socket.AF_INET: IPv4Network, socket.AF_INET6: IPv6Network}
_SPECIAL_FIRST_BYTES = {bytes([first]) for first in (0, 127, *range(224, 256))}
MAIN_TABLE = 254
_LOCAL_TABLE = 255
_WIDE_TABLE = 252  # Its number is in an attribute.
_RTM_F_CLONED = 0x200
_RTNH_F_DEAD = 1
_SCOPE_LINK = 253
_SCOPE_ANY = 255
_TYPES = {
    1: RouteType.FORWARD,
    2: RouteType.LOCAL,
    3: RouteType.LOCAL,  # broadcast
    4: RouteType.LOCAL,  # anycast
    6: RouteType.BLACKHOLE,
    7: RouteType.UNREACHABLE,
    8: RouteType.PROHIBIT,
}


@dataclass(frozen=True, slots=True)
class KernelRoute:
    to: IPNetwork
    type: RouteType
    table: int  # The local table counts as part of the main one.
    metric: int
    protocol: int
    hops: Hops
    mtu: int | None
    interfaces: tuple[int, ...] = field(compare=False)  # also those of dead hops, which may come back

    @property
    def rank(self) -> tuple[bool, int]:
        """Of several routes to one prefix, the lowest rank wins."""
        return self.type is not RouteType.LOCAL, self.metric

    def as_route(self, twins: Mapping[int, str], management: int | None) -> Route:
        if management in self.interfaces:
            return Route(self.to, RouteType.UNREACHABLE)
        if self.type is not RouteType.FORWARD:
            return Route(self.to, self.type)
        if len(self.hops) == 1 and self.hops[0][0] in twins:  # as nearly all are, so it is quick
            return Route(self.to, self.type, twins[self.hops[0][0]], self.hops[0][1], self.mtu)
        hops = [NextHop(twins[index], via) for index, via in self.hops if index in twins]
        return Route(self.to, self.type, mtu=self.mtu).through(hops)


def parse_route(body: bytes) -> KernelRoute | None:
    """None for a route that has no bearing on forwarding."""
    family, length, source_length, tos, table, protocol, _, type_code, flags = _RTMSG.unpack_from(body)
    kind = _TYPES.get(type_code)
    if family not in _NETWORKS or table not in {MAIN_TABLE, _LOCAL_TABLE, _WIDE_TABLE} or kind is None:
        return None
    if flags & _RTM_F_CLONED or source_length or tos:
        return None
    found = rtnetlink.attributes(body, _RTMSG.size)
    table = _number(found.get(_RTA_TABLE)) if table == _WIDE_TABLE else MAIN_TABLE
    if table != MAIN_TABLE and table not in vrfs.TABLES:
        return None
    destination = found.get(_RTA_DST, b"")
    to = _NETWORKS[family]((int.from_bytes(destination), length), strict=False)
    # The first byte spares nearly every route the slow tests.
    if destination[:1] in _SPECIAL_FIRST_BYTES and (
        to.is_loopback or to.is_multicast or (to.version == 6 and to.is_link_local and kind is not RouteType.LOCAL)
    ):
        return None
    hops, interfaces = _hops(found.get(_RTA_MULTIPATH), found.get(_RTA_OIF), _router(found))
    mtu = _number(rtnetlink.attributes(found.get(_RTA_METRICS, b"")).get(_RTAX_MTU))
    metric = _number(found.get(_RTA_PRIORITY))
    return KernelRoute(to, kind, table, metric, protocol, hops, mtu or None, interfaces)


def _number(value: bytes | None) -> int:
    return int.from_bytes(value or b"", sys.byteorder)


def _router(found: dict[int, bytes]) -> bytes | None:
    """A router of the other family comes after that family's number."""
    return found[_RTA_VIA][2:] if _RTA_VIA in found else found.get(_RTA_GATEWAY)


@lru_cache(maxsize=4096)
def _hops(multipath: bytes | None, interface: bytes | None, router: bytes | None) -> tuple[Hops, tuple[int, ...]]:
    """The live hops, and the interfaces of all. A large table has few different ones, which its routes share."""
    if not multipath:
        return ((_number(interface), ip_address(router) if router else None),), (_number(interface),)
    hops, interfaces, offset = [], [], 0
    while offset < len(multipath):
        size, flags, index = _RTNEXTHOP.unpack_from(multipath, offset)
        router = _router(rtnetlink.attributes(multipath[offset : offset + size], _RTNEXTHOP.size))
        if not flags & _RTNH_F_DEAD:
            hops.append((index, ip_address(router) if router else None))
        interfaces.append(index)
        offset += size
    return tuple(hops), tuple(interfaces)


def list_routes() -> list[KernelRoute]:
    dumps = (rtnetlink.dump(RTM_GETROUTE, bytes([family]).ljust(_RTMSG.size, b"\0")) for family in _NETWORKS)
    return [route for dump in dumps for body in dump if (route := parse_route(body))]


def install_routes(
    netlink: Netlink, routes: Iterable[RouteConfig], indexes: Mapping[str, int], tables: Mapping[str, int]
) -> list[str]:
    """Makes our routes equal to these, and returns what went wrong. Routes of others are never touched.

    `indexes` are those of the twins, and `tables` those of the VRFs.
    """
    present = list_routes()
    ours = {(each.table, each.to, each.metric): each for each in present if each.protocol == PROTOCOL}
    wanted: dict[tuple[int, IPNetwork, int], list[RouteConfig]] = {}
    for route in routes:
        table = tables.get(route.vrf) if route.vrf else MAIN_TABLE
        if route.link in indexes and table is not None:
            wanted.setdefault((table, route.to, route.metric), []).append(route)
    problems = []
    for key, equals in wanted.items():
        route, hops = equals[0], tuple((indexes[each.link], each.via) for each in equals)
        old = ours.pop(key, None)
        if old and (old.hops, old.mtu) == (hops, route.mtu):
            continue
        ways: list[dict[str, Any]] = [
            {"oif": index, "gateway": str(via)} if via else {"oif": index} for index, via in hops
        ]
        request = _key(*key) | ({"multipath": ways} if len(ways) > 1 else ways[0])
        if not route.via and route.to.version == 4:
            request["scope"] = _SCOPE_LINK
        if route.mtu:
            request["metrics"] = {"mtu": route.mtu}
        try:
            netlink.route("replace" if old else "add", **request)
        except NetlinkError as error:
            taken = 'it has another with that metric; choose a different "metric:"'
            cause = taken if error.code == errno.EEXIST else os.strerror(error.code)
            problems.append(f"Linux refused the route to {route.to}: {cause}")
    for key in ours:
        netlink.route("del", **_key(*key), scope=_SCOPE_ANY)
    return problems


def _key(table: int, to: IPNetwork, metric: int) -> dict[str, Any]:
    family = socket.AF_INET if to.version == 4 else socket.AF_INET6
    return {"family": family, "dst": str(to), "priority": metric, "proto": PROTOCOL, "table": table}

"""Routes in the kernel: reading them, and installing the config's."""

import errno
import os
import socket
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from ipaddress import ip_address, ip_network
from typing import Any

from pyroute2 import IPRoute, NetlinkError

from appliance.addresses import IPAddress, IPNetwork
from appliance.config.model import RouteConfig
from appliance.linux.kernel import Netlink
from appliance.policy.routes import Route, RouteType

# Marks the config's routes as ours. No routing daemon has this number.
PROTOCOL = 73

_MAIN_TABLE = 254
_LOCAL_TABLE = 255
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
    in_main_table: bool
    metric: int
    protocol: int
    hops: tuple[tuple[int, IPAddress | None], ...]  # interface index and router
    mtu: int | None

    @property
    def rank(self) -> tuple[bool, int]:
        """Of several routes to one prefix, the lowest rank wins."""
        return self.in_main_table, self.metric

    def as_route(self, twins: Mapping[int, str]) -> Route:
        if self.type is not RouteType.FORWARD:
            return Route(self.to, self.type)
        for index, via in self.hops:
            if index in twins:
                return Route(self.to, self.type, twins[index], via, self.mtu)
        # It leads out of a management interface. Left out, its traffic would follow a wider route instead.
        return Route(self.to, RouteType.UNREACHABLE)


def parse_route(message: Any) -> KernelRoute | None:
    """None for a route that has no bearing on forwarding."""
    table, family = message.get_attr("RTA_TABLE") or message["table"], message["family"]
    kind = _TYPES.get(message["type"])
    if family not in {socket.AF_INET, socket.AF_INET6} or table not in {_MAIN_TABLE, _LOCAL_TABLE} or kind is None:
        return None
    if message["flags"] & _RTM_F_CLONED or message["src_len"] or message["tos"]:
        return None
    anywhere = "0.0.0.0" if family == socket.AF_INET else "::"
    to = ip_network((message.get_attr("RTA_DST") or anywhere, message["dst_len"]), strict=False)
    if to.is_loopback or to.is_multicast or (to.version == 6 and to.is_link_local and kind is not RouteType.LOCAL):
        return None
    if multipath := message.get_attr("RTA_MULTIPATH"):
        hops = tuple((hop["oif"], _router(hop)) for hop in multipath if not hop["flags"] & _RTNH_F_DEAD)
    else:
        hops = ((message.get_attr("RTA_OIF") or 0, _router(message)),)
    metrics = message.get_attr("RTA_METRICS")
    mtu = metrics.get_attr("RTAX_MTU") if metrics else None
    metric = message.get_attr("RTA_PRIORITY") or 0
    return KernelRoute(to, kind, table == _MAIN_TABLE, metric, message["proto"], hops, mtu or None)


def _router(hop: Any) -> IPAddress | None:
    other_family = hop.get_attr("RTA_VIA")
    text = other_family["addr"] if other_family else hop.get_attr("RTA_GATEWAY")
    return ip_address(text) if text else None


def list_routes() -> list[KernelRoute]:
    """On a socket that streams, since pyroute2 otherwise holds every message at once, at 3 kB each."""
    with IPRoute(nlm_generator=True) as netlink:
        dumps = (netlink.route("dump", family=family) for family in (socket.AF_INET, socket.AF_INET6))
        return [route for dump in dumps for message in dump if (route := parse_route(message))]


def install_routes(netlink: Netlink, routes: Iterable[RouteConfig], indexes: Mapping[str, int]) -> list[str]:
    """Makes our routes equal to these, and returns what went wrong. Routes of others are never touched."""
    present = list_routes()
    ours = {(each.to, each.metric): each for each in present if each.protocol == PROTOCOL}
    problems = []
    for route in routes:
        if route.link not in indexes:
            continue
        old = ours.pop((route.to, route.metric), None)
        if old and (old.hops, old.mtu) == (((indexes[route.link], route.via),), route.mtu):
            continue
        request = _key(route.to, route.metric) | {"oif": indexes[route.link]}
        if route.via:
            request["gateway"] = str(route.via)
        elif route.to.version == 4:
            request["scope"] = _SCOPE_LINK
        if route.mtu:
            request["metrics"] = {"mtu": route.mtu}
        try:
            netlink.route("replace" if old else "add", **request)
        except NetlinkError as error:
            taken = 'it has another with that metric; choose a different "metric:"'
            cause = taken if error.code == errno.EEXIST else os.strerror(error.code)
            problems.append(f"Linux refused the route to {route.to}: {cause}")
    for to, metric in ours:
        netlink.route("del", **_key(to, metric), scope=_SCOPE_ANY)
    return problems


def _key(to: IPNetwork, metric: int) -> dict[str, Any]:
    family = socket.AF_INET if to.version == 4 else socket.AF_INET6
    return {"family": family, "dst": str(to), "priority": metric, "proto": PROTOCOL, "table": _MAIN_TABLE}

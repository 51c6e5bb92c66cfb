"""Installs routes in the kernel. The requests use their own netlink socket, and block."""

import errno
import os
import socket
import struct
from collections.abc import Iterable, Mapping, Sequence

from pyroute2.netlink import NLM_F_CREATE, NLM_F_EXCL, NLM_F_REPLACE
from pyroute2.netlink.rtnl import RTM_DELROUTE, RTM_NEWROUTE

from appliance.config.model import RouteConfig
from appliance.core.addresses import IPNetwork
from appliance.linux import routes, rtnetlink
from appliance.linux.routes import MAIN_TABLE, Hop
from appliance.linux.rtnetlink import attribute

# This protocol number marks routes and rules as ours. No routing daemon uses it.
PROTOCOL = 73
FAMILIES = {4: socket.AF_INET, 6: socket.AF_INET6}

type Key = tuple[int, IPNetwork, int]  # a table, a prefix and a metric
type Request = tuple[int, int, bytes]

_UNICAST, _THROW = 1, 9
_SCOPE_UNIVERSE, _SCOPE_LINK, _SCOPE_ANY = 0, 253, 255
_RTNH_F_ONLINK = 4
_HEAVIEST = 256


def number(kind: int, value: int) -> bytes:
    return attribute(kind, struct.pack("=I", value))


def _about(key: Key, scope: int, kind: int = 0, flags: int = 0) -> bytes:
    table, to, metric = key
    header = routes.RTMSG.pack(FAMILIES[to.version], to.prefixlen, 0, 0, 0, PROTOCOL, scope, kind, flags)
    destination = attribute(routes.RTA_DST, to.network_address.packed)
    return header + destination + number(routes.RTA_TABLE, table) + number(routes.RTA_PRIORITY, metric)


def _router(hop: Hop, version: int) -> bytes:
    if hop.via is None:
        return b""
    if hop.via.version == version:
        return attribute(routes.RTA_GATEWAY, hop.via.packed)
    return attribute(routes.RTA_VIA, struct.pack("=H", FAMILIES[hop.via.version]) + hop.via.packed)


def addition(key: Key, hops: Sequence[Hop], mtu: int | None, replaces: bool, is_on_link: bool = False) -> Request:
    """Returns the request that adds a route. With `is_on_link`, Linux does not check that next hops are on-link."""
    version, flags = key[1].version, [_RTNH_F_ONLINK * bool(is_on_link and hop.via) for hop in hops]
    if len(hops) == 1:
        scope = _SCOPE_LINK if version == 4 and hops[0].via is None else _SCOPE_UNIVERSE
        body = _about(key, scope, _UNICAST, flags[0]) + number(routes.RTA_OIF, hops[0].interface)
        body += _router(hops[0], version)
    else:
        scale, next_hops = min(1.0, _HEAVIEST / max(hop.weight for hop in hops)), b""
        for hop, own_flags in zip(hops, flags, strict=True):
            router, weight = _router(hop, version), max(1, int(hop.weight * scale))
            next_hops += routes.RTNEXTHOP.pack(
                routes.RTNEXTHOP.size + len(router), own_flags, weight - 1, hop.interface
            )
            next_hops += router
        body = _about(key, _SCOPE_UNIVERSE, _UNICAST) + attribute(routes.RTA_MULTIPATH, next_hops)
    if mtu:
        body += attribute(routes.RTA_METRICS, number(routes.RTAX_MTU, mtu))
    return RTM_NEWROUTE, NLM_F_CREATE | (NLM_F_REPLACE if replaces else NLM_F_EXCL), body


def throw(key: Key) -> Request:
    return RTM_NEWROUTE, NLM_F_CREATE | NLM_F_REPLACE, _about(key, _SCOPE_UNIVERSE, _THROW)


def removal(key: Key) -> Request:
    return RTM_DELROUTE, 0, _about(key, _SCOPE_ANY)


def clash_with(to: IPNetwork) -> str:
    return f'Linux refused the route to {to}: it has another with that metric; choose a different "metric:"'


def install_routes(config: Iterable[RouteConfig], indexes: Mapping[str, int], tables: Mapping[str, int]) -> list[str]:
    """Adds, changes and removes our routes to match the config, and returns any errors. Other routes are left alone.

    `indexes` has the interface index of each twin, and `tables` has the routing table of each VRF.
    """
    ours = {
        (each.table, each.to, each.metric): each
        for each in routes.list_routes(routes.NextHopObjects())
        if each.protocol == PROTOCOL and each.table not in routes.STEERED_TABLES
    }
    wanted: dict[Key, list[RouteConfig]] = {}
    for route in config:
        table = tables.get(route.vrf) if route.vrf else MAIN_TABLE
        if route.link in indexes and table is not None:
            wanted.setdefault((table, route.to, route.metric), []).append(route)
    changes = []
    for key, equals in wanted.items():
        hops, old = tuple(Hop(indexes[each.link], each.via) for each in equals), ours.pop(key, None)
        if not old or (old.hops, old.mtu) != (hops, equals[0].mtu):
            changes.append((key[1], addition(key, hops, equals[0].mtu, replaces=bool(old))))
    changes += ((key[1], removal(key)) for key in ours)
    errors = rtnetlink.request_each([request for _, request in changes])
    return [
        clash_with(to) if code == errno.EEXIST else f"Linux refused the route to {to}: {os.strerror(code)}"
        for to, code in ((changes[place][0], code) for place, code in errors.items())
        if code != errno.ESRCH  # The route that we wanted to remove has already gone.
    ]

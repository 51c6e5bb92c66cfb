"""The mirror's routes. They have a socket of their own, so that no neighbour waits behind a large table."""

import asyncio
import socket
import struct
from collections import Counter
from collections.abc import Callable
from itertools import batched

from pyroute2.netlink import NLM_F_REPLACE, rtnl

from appliance.addresses import IPNetwork
from appliance.linux import rtnetlink
from appliance.linux.follower import Follower
from appliance.linux.kernel import Kernel
from appliance.linux.routes import KernelRoute, list_routes, parse_route
from appliance.policy.routes import Route

_RTNLGRP_NEXTHOP = 1 << 31
_RTM_DELNEXTHOP = 105
_GROUPS = (
    rtnl.RTMGRP_LINK | rtnl.RTMGRP_IPV4_IFADDR | rtnl.RTMGRP_IPV4_ROUTE | rtnl.RTMGRP_IPV6_ROUTE | _RTNLGRP_NEXTHOP
)
_LINK = struct.Struct("=4xi4xI")  # the index, and the flags that have changed
_IFF_UP = 1
_ROUTES_PER_TURN = 500

type _Candidates = dict[IPNetwork, list[KernelRoute]]


def read_routes() -> tuple[_Candidates, set[int]]:
    """With the interfaces that they use."""
    candidates: _Candidates = {}
    interfaces: set[int] = set()
    for route in list_routes():
        candidates.setdefault(route.to, []).append(route)
        interfaces.update(route.interfaces)
    return candidates, interfaces


class RouteMirror(Follower):
    def __init__(self, kernel: Kernel, counters: Counter[str], on_change: Callable[[IPNetwork], None]) -> None:
        super().__init__(_GROUPS, counters)
        self.routes: dict[IPNetwork, Route] = {}
        self._kernel = kernel
        self._on_change = on_change
        self._candidates: _Candidates = {}
        self._interfaces: set[int] = set()  # all that a route has used since the table was last read

    async def _read_tables(self) -> None:
        self._candidates, self._interfaces = await self._kernel.run_aside(read_routes)
        # Removals last, so that traffic never lacks both its old route and its new one.
        for prefixes in batched(self._candidates, _ROUTES_PER_TURN, strict=False):
            await self._choose_routes(prefixes)
        for prefixes in batched(list(self.routes), _ROUTES_PER_TURN, strict=False):
            await self._choose_routes(tuple(prefix for prefix in prefixes if prefix not in self._candidates))

    async def _choose_routes(self, prefixes: tuple[IPNetwork, ...]) -> None:
        for prefix in prefixes:
            self._choose_route(prefix)
        await asyncio.sleep(0)

    def _on_events(self, data: bytes) -> None:
        for message in rtnetlink.messages(data):
            if message.kind in {rtnl.RTM_NEWROUTE, rtnl.RTM_DELROUTE}:
                if route := parse_route(message.body):
                    self._interfaces.update(route.interfaces)
                    self._on_route(route, message.kind == rtnl.RTM_NEWROUTE, bool(message.flags & NLM_F_REPLACE))
            elif self._may_hide_changes(message):
                self._doubtful.set()

    def _may_hide_changes(self, message: rtnetlink.Message) -> bool:
        """IPv4 routes vanish without an event when their address, interface or next hop goes."""
        if message.kind in {rtnl.RTM_NEWLINK, rtnl.RTM_DELLINK}:
            index, changed = _LINK.unpack_from(message.body)
            return index in self._interfaces and (message.kind == rtnl.RTM_DELLINK or bool(changed & _IFF_UP))
        if message.kind == rtnl.RTM_DELADDR:
            # On any interface, since a route may name it as its source.
            return bool(message.body[0] == socket.AF_INET)
        return message.kind == _RTM_DELNEXTHOP

    def _on_route(self, route: KernelRoute, exists: bool, replaces: bool) -> None:
        candidates = self._candidates.setdefault(route.to, [])
        equals = [each for each in candidates if each.rank == route.rank]
        if not exists and route in equals:
            candidates.remove(route)
        elif exists and (not equals or (replaces and len(equals) == 1)):
            candidates[:] = [*(each for each in candidates if each.rank != route.rank), route]
        elif exists and route.to.version == 6 and route.to.is_link_local:
            candidates.append(route)  # Links may share a link-local address.
        elif equals and route not in equals:
            self._doubtful.set()  # One of several with the same metric: only the kernel knows their order.
        self._choose_route(route.to)

    def _choose_route(self, prefix: IPNetwork) -> None:
        old, new = self.routes.get(prefix), None
        if candidates := self._candidates.get(prefix):
            new = self.routes[prefix] = min(candidates, key=lambda each: each.rank).as_route(self.twins)
        else:
            self._candidates.pop(prefix, None)
            self.routes.pop(prefix, None)
        if new != old:
            self._on_change(prefix)

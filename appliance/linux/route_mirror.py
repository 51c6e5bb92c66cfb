"""The mirror's routes. They have a socket of their own, so that no neighbour waits behind a large table."""

import asyncio
import socket
import struct
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from itertools import batched

from pyroute2.netlink import NLM_F_REPLACE, rtnl

from appliance.addresses import IPNetwork
from appliance.linux import rtnetlink
from appliance.linux.follower import Follower
from appliance.linux.kernel import Kernel
from appliance.linux.routes import MAIN_TABLE, KernelRoute, list_routes, parse_route
from appliance.policy.routes import Route

_RTNLGRP_NEXTHOP = 1 << 31
_RTM_DELNEXTHOP = 105
_GROUPS = (
    rtnl.RTMGRP_LINK | rtnl.RTMGRP_IPV4_IFADDR | rtnl.RTMGRP_IPV4_ROUTE | rtnl.RTMGRP_IPV6_ROUTE | _RTNLGRP_NEXTHOP
)
_LINK = struct.Struct("=4xi4xI")  # the index, and the flags that have changed
_IFF_UP = 1
_ROUTES_PER_TURN = 500

type _Candidates = defaultdict[int, dict[IPNetwork, list[KernelRoute]]]  # by table


def read_routes() -> tuple[_Candidates, set[int]]:
    """With the interfaces that they use."""
    candidates: _Candidates = defaultdict(dict)
    interfaces: set[int] = set()
    for route in list_routes():
        candidates[route.table].setdefault(route.to, []).append(route)
        interfaces.update(route.interfaces)
    return candidates, interfaces


class RouteMirror(Follower):
    def __init__(
        self, kernel: Kernel, counters: Counter[str], on_change: Callable[[str | None, IPNetwork], None]
    ) -> None:
        super().__init__(_GROUPS, counters)
        self.routes: defaultdict[str | None, dict[IPNetwork, Route]] = defaultdict(dict)  # by VRF
        self._kernel = kernel
        self._on_change = on_change
        self._management: int | None = None
        self._vrfs: dict[int, str | None] = {MAIN_TABLE: None}  # by table
        self._candidates: _Candidates = defaultdict(dict)
        self._interfaces: set[int] = set()  # all that a route has used since the table was last read

    def set_vrfs(self, tables: Mapping[str, int]) -> None:
        """A `catch_up` must follow."""
        vrfs: dict[int, str | None] = {MAIN_TABLE: None, **{table: name for name, table in tables.items()}}
        if vrfs != self._vrfs:
            self._vrfs = vrfs
            for name in self.routes.keys() - vrfs.values():
                del self.routes[name]
            self._doubtful.set()

    def set_management(self, index: int | None) -> None:
        """Not even our own addresses on that interface are reached from a link. A `catch_up` must follow."""
        if index != self._management:
            self._management = index
            self._doubtful.set()

    async def _read_tables(self) -> None:
        self._candidates, self._interfaces = await self._kernel.run_aside(read_routes)
        for table, vrf in list(self._vrfs.items()):
            found = self._candidates[table]
            # Removals last, so that traffic never lacks both its old route and its new one.
            for prefixes in batched(found, _ROUTES_PER_TURN, strict=False):
                await self._choose_routes(table, prefixes)
            for prefixes in batched(list(self.routes[vrf]), _ROUTES_PER_TURN, strict=False):
                await self._choose_routes(table, tuple(prefix for prefix in prefixes if prefix not in found))

    async def _choose_routes(self, table: int, prefixes: tuple[IPNetwork, ...]) -> None:
        for prefix in prefixes:
            self._choose_route(table, prefix)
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
        candidates = self._candidates[route.table].setdefault(route.to, [])
        equals = [each for each in candidates if each.rank == route.rank]
        if not exists and route in equals:
            candidates.remove(route)
        elif exists and (not equals or (replaces and len(equals) == 1)):
            candidates[:] = [*(each for each in candidates if each.rank != route.rank), route]
        elif exists and route.to.version == 6 and route.to.is_link_local:
            candidates.append(route)  # Links may share a link-local address.
        elif equals and route not in equals:
            self._doubtful.set()  # One of several with the same metric: only the kernel knows their order.
        self._choose_route(route.table, route.to)

    def _choose_route(self, table: int, prefix: IPNetwork) -> None:
        if table not in self._vrfs:
            return
        routes = self.routes[self._vrfs[table]]
        old, new = routes.get(prefix), None
        if candidates := self._candidates[table].get(prefix):
            new = routes[prefix] = min(candidates, key=lambda each: each.rank).as_route(self.twins, self._management)
        else:
            self._candidates[table].pop(prefix, None)
            routes.pop(prefix, None)
        if new != old:
            self._on_change(self._vrfs[table], prefix)

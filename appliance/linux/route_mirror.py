"""Mirrors the kernel's routes. They have their own netlink socket, so that a large table delays no neighbour."""

import asyncio
import socket
import struct
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from itertools import batched

from pyroute2.netlink import NLM_F_REPLACE, rtnl

from appliance.core.addresses import IPAddress, IPNetwork
from appliance.linux import rtnetlink
from appliance.linux.follower import Follower
from appliance.linux.kernel import Kernel
from appliance.linux.route_choice import Choice, Chooser, Refusal
from appliance.linux.route_writing import PROTOCOL
from appliance.linux.routes import (
    MAIN_TABLE,
    STEERED_TABLES,
    KernelRoute,
    NextHopObjects,
    list_next_hop_objects,
    list_routes,
    parse_route,
)
from appliance.linux.steering import Detour, Place, Steering
from appliance.policy.routes import Liveness, Route

_RTNLGRP_NEXTHOP, _RTNLGRP_RULES = 1 << 31, 1 << 7 | 1 << 18
_RTM_NEWNEXTHOP, _RTM_DELNEXTHOP = 104, 105
_GROUPS = (
    rtnl.RTMGRP_LINK
    | rtnl.RTMGRP_IPV4_IFADDR
    | rtnl.RTMGRP_IPV4_ROUTE
    | rtnl.RTMGRP_IPV6_ROUTE
    | _RTNLGRP_NEXTHOP
    | _RTNLGRP_RULES
)
_LINK = struct.Struct("=4xi4xI")  # the interface's index, and the flags that have changed
_IFF_UP = 1
_ROUTES_PER_TURN = 500

type _Candidates = defaultdict[int, dict[IPNetwork, list[KernelRoute]]]  # keyed by routing table


def read_routes() -> tuple[NextHopObjects, _Candidates, set[KernelRoute], set[int]]:
    """Reads all routes from the kernel.

    Returns the next-hop objects, the routes that apply to all packets to their prefix, the routes that apply only to
    some, and the interfaces that the routes use.
    """
    objects, conditional = list_next_hop_objects(), set()
    candidates: _Candidates = defaultdict(dict)
    interfaces: set[int] = set()
    for route in list_routes(objects):
        if route.condition:
            conditional.add(route)
        else:
            candidates[route.table].setdefault(route.to, []).append(route)
        interfaces.update(route.interfaces)
    return objects, candidates, conditional, interfaces


class RouteMirror(Follower):
    def __init__(
        self, kernel: Kernel, counters: Counter[str], on_change: Callable[[str | None, IPNetwork], None]
    ) -> None:
        super().__init__(_GROUPS, counters)
        self.routes: defaultdict[str | None, dict[IPNetwork, Route]] = defaultdict(dict)  # the routes in use, by VRF
        # This counts the next hops, as link and address, of the prefixes that have more than one to choose from.
        self.routers: Counter[tuple[str, IPAddress]] = Counter()
        self.stranded: set[tuple[str | None, IPNetwork]] = set()  # those prefixes whose routers are all silent
        self.steering_problem: str | None = None
        self.may_have_lost_ours = False  # A route of the config may have been deleted or replaced.
        self._kernel = kernel
        self._on_change = on_change
        self._chooser = Chooser()
        self._vrfs: dict[int, str | None] = {MAIN_TABLE: None}  # the VRF of each routing table
        self.tables: Mapping[str, int] = {}  # the routing table of each VRF but the default one
        self._objects = NextHopObjects()
        self._candidates: _Candidates = defaultdict(dict)
        self._conditional: set[KernelRoute] = set()
        self._refusals: dict[Place, Refusal] = {}
        self._contested: dict[Place, Choice] = {}
        self._interfaces: set[int] = set()  # every interface that a route has used since the last full read
        self._steering = Steering()
        self._detours: dict[Place, Detour | None] = {}  # the detours that are not yet installed in Linux
        self._has_liveness_changed = False
        self._work = asyncio.Event()

    def set_vrfs(self, tables: Mapping[str, int], links: Mapping[str, str | None]) -> None:
        """Sets the VRFs' tables, and each link's VRF. The caller must call `catch_up` afterwards."""
        vrfs: dict[int, str | None] = {MAIN_TABLE: None, **{table: name for name, table in tables.items()}}
        self.tables = tables
        if (vrfs, links) != (self._vrfs, self._chooser.vrfs):
            self._vrfs, self._chooser.vrfs = vrfs, links
            for name in self.routes.keys() - vrfs.values():
                del self.routes[name]
            self._needs_resync.set()

    def set_management(self, index: int | None) -> None:
        """Sets the management interface. The caller must call `catch_up` afterwards.

        Nothing on that interface can be reached from a link, not even the gateway's own addresses there.
        """
        if index != self._chooser.management:
            self._chooser.management = index
            self._needs_resync.set()

    def set_liveness(self, liveness: Liveness) -> None:
        if liveness != self._chooser.liveness:
            self._chooser.liveness, self._has_liveness_changed = liveness, True
            self._work.set()

    def candidates(self, vrf: str | None, prefix: IPNetwork) -> list[KernelRoute]:
        table = self.tables.get(vrf) if vrf else MAIN_TABLE
        return list(self._candidates[table].get(prefix, ())) if table else []

    @property
    def refusals(self) -> dict[tuple[str | None, IPNetwork], Refusal]:
        """Returns why the dataplane cannot fully follow a route, keyed by the route's VRF and prefix."""
        found = self._refusals | {
            (each.table, each.to): Refusal(f"it {each.condition}, and only the prefix's other routes count")
            for each in self._conditional
        }
        return {(self._vrfs[table], prefix): why for (table, prefix), why in found.items() if table in self._vrfs}

    async def avoid_dead_hops(self) -> None:
        """Calls `steer` whenever there is work for it, until cancelled."""
        while True:
            await self._work.wait()
            await self.steer()

    async def steer(self) -> None:
        """Updates the routes in use, and Linux's steering tables, so that both avoid the next hops that are dead."""
        async with self._reading:
            self._work.clear()
            if self._has_liveness_changed:
                self._has_liveness_changed = False
                await self._choose_routes(list(self._contested))
            if detours := self._detours:
                self._detours = {}

                def steer_routes() -> list[str]:
                    return self._steering.change(detours)

                self.steering_problem = next(iter(await self._kernel.run_aside(steer_routes)), None)

    async def _read_tables(self) -> None:
        self._objects, self._candidates, self._conditional, self._interfaces = await self._kernel.run_aside(read_routes)
        steered = [(table, to) for ours, table in STEERED_TABLES.items() for to in self._candidates.pop(ours, ())]
        self._steering, self._detours, self._chooser.twins = Steering(), dict.fromkeys(steered), self.twins
        self._refusals, self._contested = {}, {}
        self.routers, self.stranded, self.may_have_lost_ours = Counter(), set(), True
        for table, vrf in list(self._vrfs.items()):
            found = self._candidates[table]
            # Old routes are removed last, so that traffic always has either its old route or its new one.
            await self._choose_routes((table, prefix) for prefix in found)
            await self._choose_routes([(table, prefix) for prefix in self.routes[vrf] if prefix not in found])
        self._work.set()

    async def _choose_routes(self, places: Iterable[Place]) -> None:
        for batch in batched(places, _ROUTES_PER_TURN, strict=False):
            for table, prefix in batch:
                self._choose_route(table, prefix)
            await asyncio.sleep(0)

    def _on_events(self, data: bytes) -> None:
        for message in rtnetlink.messages(data):
            if message.kind in {rtnl.RTM_NEWROUTE, rtnl.RTM_DELROUTE}:
                if (route := parse_route(message.body, self._objects)) and route.table not in STEERED_TABLES:
                    self._interfaces.update(route.interfaces)
                    self._on_route(route, message.kind == rtnl.RTM_NEWROUTE, bool(message.flags & NLM_F_REPLACE))
                elif route and message.kind == rtnl.RTM_DELROUTE:
                    self._steer_again([(STEERED_TABLES[route.table], route.to)])
            elif message.kind == rtnl.RTM_DELRULE:
                self._steer_again(self._contested)
            elif self._may_hide_changes(message):
                self._needs_resync.set()

    def _steer_again(self, places: Iterable[Place]) -> None:
        """Installs detours again after another program has deleted one of our routes or rules.

        systemd-networkd, for example, by default deletes the routes and rules that it does not know.
        """
        for place in places:
            if (choice := self._contested.get(place)) and choice.detour:
                self._detours[place] = choice.detour
                self._work.set()

    def _may_hide_changes(self, message: rtnetlink.Message) -> bool:
        """Returns whether routes may have changed without an event, so that they must be read again.

        Linux silently deletes an IPv4 route when its address, its interface or its next hop goes.
        """
        if message.kind in {rtnl.RTM_NEWLINK, rtnl.RTM_DELLINK}:
            index, changed = _LINK.unpack_from(message.body)
            is_gone = message.kind == rtnl.RTM_DELLINK or bool(changed & _IFF_UP)
            # Linux deletes a next-hop object even if its interface only loses its carrier.
            return index in self._objects.interfaces or (index in self._interfaces and is_gone)
        if message.kind == rtnl.RTM_DELADDR:
            # An address on any interface matters, since a route may name it as its source.
            return bool(message.body[0] == socket.AF_INET)
        return (
            self._objects.record(message.body) if message.kind == _RTM_NEWNEXTHOP else message.kind == _RTM_DELNEXTHOP
        )

    def _on_route(self, route: KernelRoute, exists: bool, replaces: bool) -> None:
        if replaces or not exists:
            former = self._candidates[route.table].get(route.to, ())
            self.may_have_lost_ours |= any(each.protocol == PROTOCOL for each in former)
        if route.condition:
            if exists and not replaces:
                self._conditional.add(route)
            elif not exists and route in self._conditional:
                self._conditional.remove(route)
            else:
                self._needs_resync.set()
            return
        candidates = self._candidates[route.table].setdefault(route.to, [])
        # The kernel replaces a route even if its router preference differs, so that part of the rank is ignored.
        equals = [each for each in candidates if each.rank[:2] == route.rank[:2]]
        if not exists and route in equals:
            candidates.remove(route)
        elif exists and (not equals or (replaces and len(equals) == 1)):
            candidates[:] = [*(each for each in candidates if each not in equals), route]
        elif exists and route.to.version == 6 and route.to.is_link_local:
            candidates.append(route)  # Several links may have the same link-local address.
        elif equals and route not in equals:
            self._needs_resync.set()  # Several routes have the same metric, and only the kernel knows their order.
        self._choose_route(route.table, route.to)

    def _choose_route(self, table: int, prefix: IPNetwork) -> None:
        if table not in self._vrfs:
            return
        vrf, choice = self._vrfs[table], None
        routes = self.routes[vrf]
        old, new = routes.get(prefix), None
        if candidates := self._candidates[table].get(prefix):
            choice = self._chooser.choose(candidates, vrf)
            new = routes[prefix] = choice.route
        else:
            self._candidates[table].pop(prefix, None)
            routes.pop(prefix, None)
        # This test usually saves hashing the prefix, which is slow. Nearly every route is the only one to its prefix.
        if self._refusals or self._contested or (choice and (choice.refusal or choice.routers is not None)):
            self._record((table, prefix), choice)
        if new != old:
            self._on_change(vrf, prefix)

    def _record(self, place: Place, choice: Choice | None) -> None:
        self._refusals.pop(place, None)
        if choice and choice.refusal:
            self._refusals[place] = choice.refusal
        old = self._contested.pop(place, None)
        for router in (old and old.routers) or ():
            self.routers[router] -= 1
            if not self.routers[router]:
                del self.routers[router]
        (self.stranded.add if choice and choice.is_stranded else self.stranded.discard)(
            (self._vrfs[place[0]], place[1])
        )
        if choice and choice.routers is not None:
            self._contested[place] = choice
            self.routers.update(choice.routers)
        if (old and old.detour) != (choice and choice.detour):
            self._detours[place] = choice.detour if choice else None
            self._work.set()

"""Knows which routers are dead. It probes those of prefixes with several next hops, so that routes can avoid them."""

import asyncio
from collections.abc import Callable, Sequence
from itertools import batched

from appliance.config.model import RouteConfig
from appliance.core.addresses import IPNetwork
from appliance.core.timers import wait_for
from appliance.linux.mirror import Mirror, NeighbourKey
from appliance.linux.neighbours import probe_neighbours
from appliance.peers.resolver import Resolver
from appliance.policy.routes import Liveness
from appliance.runtime.runtime import Runtime

_INTERVAL = 1.0
_PER_INTERVAL = 64


class NextHopMonitor:
    def __init__(
        self, runtime: Runtime, mirror: Mirror, resolver: Resolver, down_links: Callable[[], frozenset[str]]
    ) -> None:
        # These are the lone routers that do not answer. The feature `liveness` probes them.
        self.unanswered: set[NeighbourKey] = set()
        # This says of each BGP neighbour whether its session is up. The feature `frr` keeps it while we are in a group.
        self.bgp_neighbours: dict[NeighbourKey, bool] = {}
        self._routes: Sequence[RouteConfig] = ()
        self._configured: dict[NeighbourKey, list[RouteConfig]] = {}
        self._runtime = runtime
        self._mirror = mirror
        self._resolver = resolver
        self._down_links = down_links
        self._down: frozenset[str] = frozenset()
        self._silent: set[NeighbourKey] = set()
        self._asked: set[NeighbourKey] = set()  # the routers that have had time to answer a probe
        self._has_resumed = False
        self._link_came = asyncio.Event()

    def configure(self, routes: Sequence[RouteConfig]) -> None:
        if routes != self._routes:
            self._routes, self._configured = routes, {}
            for route in routes:
                if route.via:
                    self._configured.setdefault((route.link, route.via), []).append(route)
            self.unanswered.intersection_update(self._configured)

    @property
    def lone_routers(self) -> list[NeighbourKey]:
        """The routers of configured routes that no prefix has an alternative to."""
        return [key for key in self._configured if key not in self._mirror.route_mirror.routers]

    def silent(self) -> list[NeighbourKey]:
        watched = self._mirror.route_mirror.routers
        found = [key for key in watched if key in self._asked and key not in self._mirror.neighbours]
        return found + sorted(self.unanswered.difference(watched), key=str)

    def links_without_router(self) -> set[str]:
        """Returns the links that have routers or BGP neighbours, of which none is alive."""
        silent = set(self.silent())
        alive = {key: key not in silent for key in self._configured}
        alive |= {key: is_up for key, is_up in self.bgp_neighbours.items() if not alive.get(key)}
        return {link for link, _ in alive} - {link for (link, _), is_alive in alive.items() if is_alive}

    def awaited(self) -> list[NeighbourKey]:
        """Returns the routers of configured routes that have yet to answer, or to be found silent."""
        settled = {*self.silent()}
        unknown = (key for key in self._configured if key not in self._mirror.neighbours)
        return [key for key in unknown if key[0] not in self._down and key not in settled]

    def stranded(self) -> list[tuple[str | None, IPNetwork]]:
        """Returns the VRF and the prefix of each route that has no live router, although its link is up."""
        found, silent = dict.fromkeys(self._mirror.route_mirror.stranded), set(self.silent())
        for route in (route for key in silent if key[0] not in self._down for route in self._configured.get(key, ())):
            in_use = self._mirror.routes[route.vrf].get(route.to)
            if in_use and not in_use.next_hops and (in_use.link, in_use.via) == (route.link, route.via):
                found[route.vrf, route.to] = None
        return list(found)

    def on_silent(self, key: NeighbourKey) -> None:
        if key in self._mirror.route_mirror.routers and key not in self._silent:
            self._silent.add(key)
            self.review()

    def on_resolved(self, key: NeighbourKey) -> None:
        if key in self._silent:
            self.review()

    def resume(self) -> None:
        """Called in every reconcile. The first call takes over which routers were silent before this session.

        Otherwise a restart would give traffic back to a router that Linux has been asking in vain.
        """
        if not self._has_resumed:
            self._silent, self._has_resumed = (
                self._silent | self._mirror.unanswered | self._runtime.silent_routers,
                True,
            )
        self.review()

    def on_link_state(self, link: str, is_down: bool) -> None:
        self._review(self._down | {link} if is_down else self._down - {link})

    def review(self) -> None:
        self._review(self._down_links())

    def _review(self, down: frozenset[str]) -> None:
        """Works out which next hops are usable, and tells the route mirror.

        A router whose link has been down must answer before it gets its traffic back.
        """
        watched = self._mirror.route_mirror.routers
        if self._down - down:
            self._link_came.set()
        self._down = down
        doubted = self._silent.union(key for key in watched if key[0] in down)
        self._silent = {key for key in doubted if key not in self._mirror.neighbours or key[0] in down}
        if self._has_resumed:
            self._runtime.silent_routers = self._silent
        self._mirror.route_mirror.set_liveness(Liveness(down, frozenset(self._silent)))

    async def watch(self) -> None:
        while True:
            watched = list(self._mirror.route_mirror.routers)
            self._asked.intersection_update(watched)
            if not self._silent.issubset(watched):
                self._silent.intersection_update(watched)
                self.review()
            for batch in list(batched(watched, _PER_INTERVAL, strict=False)) or [()]:
                await self._ask(batch)
                await wait_for(self._link_came, _INTERVAL)
                self._asked.update(batch)

    async def _ask(self, routers: tuple[NeighbourKey, ...]) -> None:
        doubted = []
        for key in (key for key in routers if key[0] not in self._down):
            if (known := self._mirror.neighbours.get(key)) is None:
                self._resolver.resolve(key)
            elif not (known.is_static or known.is_being_probed or key in self._resolver.spared):
                doubted.append((known.index, known.address))
        if doubted:
            await self._runtime.kernel.run(probe_neighbours, doubted)

"""Keeps the dataplane's routes and neighbours equal to Linux's, as finished by the policy."""

import asyncio
import re
from collections.abc import Callable, Iterable
from functools import partial
from itertools import islice

from appliance.addresses import IPNetwork
from appliance.daemon.dataplane import Dataplane
from appliance.daemon.varlink import Json
from appliance.linux.mirror import Mirror, NeighbourKey
from appliance.policy.decide import Decision
from appliance.policy.routes import Route, RouteType, finished_route
from appliance.policy.rules import Rules

_BATCH = 500
# The dataplane gives its reason, and then the entry.
_REFUSAL = re.compile(r'(.*?): \{"to":"([^"]+)"')


class Tables:
    """Changes are only marked as they come, so a slow dataplane costs no more memory than the tables have."""

    def __init__(
        self, dataplane: Dataplane, mirror: Mirror, decide: Callable[[NeighbourKey, str], Decision | None]
    ) -> None:
        self.routes: dict[IPNetwork, Route] = {}  # as sent
        self.refused_routes: dict[IPNetwork, str] = {}  # those of them that the dataplane lacks, and why
        self.neighbours: dict[NeighbourKey, Json] = {}
        self.awaiting_path: set[NeighbourKey] = set()  # resolved by Linux, but held back
        self.progress = asyncio.Event()
        self._dataplane = dataplane
        self._mirror = mirror
        self._decide = decide
        self._rules = Rules(())
        self.links: set[str] = set()
        self._stale_routes: set[IPNetwork] = set()
        self._stale_neighbours: set[NeighbourKey] = set()
        self._work = asyncio.Event()

    def configure(self, rules: Rules, attached: set[str]) -> None:
        """`attached` names the links that the dataplane holds."""
        self._rules, self.links = rules, attached
        self._stale_routes |= self.routes.keys() | self._mirror.routes.keys() | rules.route_prefixes
        self.revise_neighbours(self.neighbours.keys() | self._mirror.neighbours.keys())

    def forget_link(self, link: str) -> None:
        """The dataplane drops a link's entries with the link."""
        self.links = self.links - {link}
        self.routes = {prefix: route for prefix, route in self.routes.items() if route.link != link}
        self.refused_routes = {prefix: why for prefix, why in self.refused_routes.items() if prefix in self.routes}
        self.neighbours = {key: entry for key, entry in self.neighbours.items() if key[0] != link}

    def revise_route(self, prefix: IPNetwork) -> None:
        self._stale_routes.add(prefix)
        self._stale_routes.update(self._rules.route_prefixes_within(prefix))
        self._work.set()

    def revise_neighbours(self, keys: Iterable[NeighbourKey]) -> None:
        self._stale_neighbours.update(keys)
        self._work.set()

    def resend_neighbour(self, key: NeighbourKey) -> None:
        if key in self.neighbours:
            self.neighbours[key] = {}
        self.revise_neighbours([key])

    async def serve(self) -> None:
        while True:
            await self._work.wait()
            self._work.clear()
            await self.settle()

    async def settle(self) -> None:
        """Returns once the dataplane has every change so far."""
        while True:
            self._send_neighbours()
            self._send_routes()
            await self._dataplane.flush()
            self.progress.set()
            if not (self._stale_routes or self._stale_neighbours):
                return
            await asyncio.sleep(0)

    def _send_routes(self) -> None:
        changed, removed = [], []
        for prefix in _take(self._stale_routes):
            route = finished_route(self._mirror.routes, self._rules, prefix)
            if route and route.link and route.link not in self.links:
                route = Route(prefix, RouteType.UNREACHABLE)
            was_refused = self.refused_routes.pop(prefix, None) if self.refused_routes else None
            if route is None:
                if self.routes.pop(prefix, None):
                    removed.append(prefix)
            elif was_refused or route != self.routes.get(prefix):
                self.routes[prefix] = route
                changed.append(route)
        if changed or removed:
            answer = self._dataplane.post("UpdateRoutes", set=changed, remove=removed)
            answer.add_done_callback(partial(self._on_routes_answer, changed))
        # What has gone may have made room.
        self._stale_routes.update(islice(self.refused_routes, len(removed)))

    def _on_routes_answer(self, sent: list[Route], answer: asyncio.Future[Json]) -> None:
        if answer.cancelled() or answer.exception() or not answer.result().get("refused"):
            return
        reasons = {found[2]: found[1] for line in answer.result()["refused"] if (found := _REFUSAL.match(line))}
        for route in sent:
            if (reason := reasons.get(str(route.to))) and self.routes.get(route.to) is route:
                self.refused_routes[route.to] = reason

    def _send_neighbours(self) -> None:
        changed, removed = [], []
        for key in _take(self._stale_neighbours):
            link, address = key
            known = self._mirror.neighbours.get(key)
            mac = known.mac if known and link in self.links else None
            decision = self._decide(key, mac) if mac else None
            if decision:
                entry = {"link": link, "address": address, "mac": mac, "mtu": decision.mtu, "mss": decision.mss}
                if entry != self.neighbours.get(key):
                    self.neighbours[key] = entry
                    changed.append(entry)
            elif self.neighbours.pop(key, None) is not None:
                removed.append({"link": link, "address": address})
            if mac and not decision:
                self.awaiting_path.add(key)
            else:
                self.awaiting_path.discard(key)
        if changed or removed:
            self._dataplane.post("UpdateNeighbours", set=changed, remove=removed)


def _take[T](stale: set[T]) -> list[T]:
    return [stale.pop() for _ in range(min(len(stale), _BATCH))]

"""Sends one VRF's routes to the dataplane, and keeps track of those that it refuses."""

import asyncio
import re
from collections.abc import Collection, Iterable, Mapping
from functools import partial
from itertools import islice

from appliance.core.addresses import IPNetwork, is_mapped
from appliance.core.varlink import Json
from appliance.policy.routes import Route, finished_route
from appliance.policy.rules import Rules
from appliance.runtime.dataplane import Dataplane

# Each refusal is the dataplane's reason, a colon, and the route as JSON.
_REFUSAL = re.compile(r'(.*?): \{"to":"([^"]+)"')


class RouteTable:
    def __init__(self, dataplane: Dataplane, vrf: str | None) -> None:
        self.routes: dict[IPNetwork, Route] = {}  # the routes that have been sent
        self.refused: dict[IPNetwork, str] = {}  # the reason for each of them that the dataplane refused
        self.stale: set[IPNetwork] = set()
        self._dataplane = dataplane
        self._vrf = vrf

    def forget_link(self, link: str) -> None:
        for prefix in [prefix for prefix, route in self.routes.items() if any(hop.link == link for hop in route.hops)]:
            del self.routes[prefix]
        self.refused = {prefix: why for prefix, why in self.refused.items() if prefix in self.routes}

    def send(
        self, prefixes: Iterable[IPNetwork], kernel: Mapping[IPNetwork, Route], rules: Rules, links: Collection[str]
    ) -> None:
        """Sends the changes to these prefixes. Next hops that are not on `links`, the VRF's own, are left out."""
        changed, removed = [], []
        for prefix in prefixes:
            route = None if is_mapped(prefix) else finished_route(kernel, rules, prefix)
            route = route and route.limited_to(links)
            was_refused = self.refused.pop(prefix, None) if self.refused else None
            if route is None:
                if self.routes.pop(prefix, None):
                    removed.append(prefix)
            elif was_refused or route != self.routes.get(prefix):
                self.routes[prefix] = route
                changed.append(route)
        if changed or removed:
            answer = self._dataplane.post("UpdateRoutes", vrf=self._vrf, set=changed, remove=removed)
            answer.add_done_callback(partial(self._on_answer, changed))
        # The removed routes may have made room, so as many refused ones are tried again.
        self.stale.update(islice(self.refused, len(removed)))

    def _on_answer(self, sent: list[Route], answer: asyncio.Future[Json]) -> None:
        if answer.cancelled() or answer.exception() or not answer.result().get("refused"):
            return
        reasons = {found[2]: found[1] for line in answer.result()["refused"] if (found := _REFUSAL.match(line))}
        for route in sent:
            if (reason := reasons.get(str(route.to))) and self.routes.get(route.to) is route:
                self.refused[route.to] = reason

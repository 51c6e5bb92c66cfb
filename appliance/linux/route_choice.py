"""Chooses among the kernel's routes to one prefix, and explains why the dataplane cannot use a route."""

import socket
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import takewhile
from typing import NamedTuple

from appliance.core.addresses import IPAddress
from appliance.core.text import plain
from appliance.linux.routes import Hop, KernelRoute
from appliance.linux.steering import THROW, Detour
from appliance.policy.routes import Liveness, Route, RouteType, route_in_use

# These are the protocol numbers of the kernel, router advertisements and DHCP. They add routes to every interface
# automatically, so it is no mistake if such a route does not lead out of a link.
_AUTOMATIC = {2, 9, 16}


class Refusal(NamedTuple):
    reason: str
    # This is false for a route out of another interface, which is normal on a machine that has other work too.
    is_problem: bool = True


class Choice(NamedTuple):
    route: Route
    refusal: Refusal | None = None
    # The next three fields are set only if there is more than one next hop to choose from, or for `THROW`.
    routers: tuple[tuple[str, IPAddress], ...] | None = None
    detour: Detour | None = None  # the next hops that Linux should use instead of those it would choose
    is_stranded: bool = False  # Its link is up, but none of its routers answers.


@dataclass(slots=True)
class Chooser:
    twins: Mapping[int, str] = field(default_factory=dict)
    vrfs: Mapping[str, str | None] = field(default_factory=dict)  # each link's VRF
    management: int | None = None
    liveness: Liveness = Liveness()

    def choose(self, candidates: Sequence[KernelRoute], vrf: str | None) -> Choice:
        best, *others = sorted(candidates, key=lambda each: each.rank) if len(candidates) > 1 else candidates
        first, refusal = best.as_route(self.twins, self.management), self._refusal(best, vrf)
        if vrf and best.type not in {RouteType.FORWARD, RouteType.LOCAL} and best.to.prefixlen:
            return Choice(first, refusal, (), THROW)
        if first.link is None or not (others or len(best.hops) > 1):
            return Choice(first, refusal)
        # Routes that rank below a blackhole, or another route that does not forward, are never used as backups.
        backups = takewhile(lambda each: each.type is RouteType.FORWARD, others)
        routes = [first, *(route for each in backups if (route := each.as_route(self.twins, self.management)).link)]
        if len(routes) == len(best.hops) == 1:
            return Choice(first, refusal)
        route, hops = route_in_use(routes, self.liveness)
        routers = tuple((hop.link, hop.via) for each in routes for hop in each.hops if hop.via)
        is_stranded = self.liveness.has_carrier(hops[0]) and not self.liveness.is_alive(hops[0])
        if route is first and len(hops) == len(best.hops):
            return Choice(route, refusal, routers, None, is_stranded)
        indexes = {name: index for index, name in self.twins.items()}
        detour = tuple(Hop(indexes[hop.link], hop.via, hop.weight) for hop in hops), route.mtu
        return Choice(route, refusal, routers, detour, is_stranded)

    def _refusal(self, route: KernelRoute, vrf: str | None) -> Refusal | None:
        if route.why_not:
            return Refusal(f"it {route.why_not}, so its destinations are unreachable")
        if (
            route.type is not RouteType.FORWARD
            or route.protocol in _AUTOMATIC
            or route.interfaces == (self.management,)
        ):
            return None
        for hop in route.hops:
            if (link := self.twins.get(hop.interface)) is None:
                return Refusal(
                    f"it leads out of {_name_of(hop.interface)}, which is not one of the gateway's links",
                    is_problem=False,
                )
            if self.vrfs.get(link, vrf) != vrf:
                return Refusal(f"it leads out of {link}, which is in another VRF", is_problem=False)
        return None


def _name_of(interface: int) -> str:
    with suppress(OSError):
        return plain(socket.if_indextoname(interface))
    return "an interface"

"""Chooses which route and next hops to use, and applies the `peers` rules to destinations behind a router.

Such a destination has no neighbour entry of its own to carry its MTU and MSS, so its route carries them.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from appliance.config.scalars import Mss
from appliance.core.addresses import IPAddress, IPNetwork
from appliance.policy.rules import Rules, name_of, ruled_mtu


class RouteType(StrEnum):
    FORWARD = "forward"
    LOCAL = "local"
    BLACKHOLE = "blackhole"
    UNREACHABLE = "unreachable"
    PROHIBIT = "prohibit"
    THROW = "throw"  # A tenant reaches these destinations through NAT, by the default VRF's routes.


@dataclass(frozen=True, slots=True)
class NextHop:
    link: str
    via: IPAddress | None = None
    weight: int = 1

    def __str__(self) -> str:
        return f"via {self.via} on {self.link}" if self.via else f"on {self.link}"


@dataclass(frozen=True, slots=True)
class Route:
    to: IPNetwork
    type: RouteType
    link: str | None = None
    via: IPAddress | None = None
    mtu: int | None = None
    mss: Mss | None = None
    # This lists all the next hops if there are several. `link` and `via` are then those of the first.
    next_hops: tuple[NextHop, ...] | None = None

    @property
    def hops(self) -> tuple[NextHop, ...]:
        return self.next_hops or ((NextHop(self.link, self.via),) if self.link else ())

    @property
    def is_default(self) -> bool:
        return self.to.prefixlen == 0

    def through(self, hops: Sequence[NextHop]) -> "Route":
        """Returns this route with `hops` as its next hops.

        Without any, the route becomes unreachable. If it were removed instead, its traffic would follow a wider route.
        """
        if not hops:
            return Route(self.to, RouteType.UNREACHABLE)
        several = tuple(hops) if len(hops) > 1 else None
        return Route(self.to, self.type, hops[0].link, hops[0].via, self.mtu, self.mss, several)

    def limited_to(self, links: Collection[str]) -> "Route":
        if not self.next_hops and (self.link is None or self.link in links):
            return self
        return self.through([hop for hop in self.hops if hop.link in links])


@dataclass(frozen=True, slots=True)
class Liveness:
    down: frozenset[str] = frozenset()  # the links and bridges that are down
    silent: frozenset[tuple[str, IPAddress]] = frozenset()  # the routers that do not answer, with their links

    def has_carrier(self, hop: NextHop) -> bool:
        return hop.link not in self.down

    def is_alive(self, hop: NextHop) -> bool:
        return hop.link not in self.down and (hop.link, hop.via) not in self.silent


def route_in_use(routes: Sequence[Route], liveness: Liveness) -> tuple[Route, tuple[NextHop, ...]]:
    """Returns the first route that works, with those of its next hops that work.

    `routes` all lead to one prefix, and the best comes first. If no router answers, packets wait for one on a link that
    is up. A wider route never takes over, since that would send a cluster's traffic to the world while the cluster's
    link is down.
    """
    for works in (liveness.is_alive, liveness.has_carrier):
        for route in routes:
            if hops := tuple(filter(works, route.hops)):
                return route, hops
    return routes[0], routes[0].hops


def covering_route(routes: Mapping[IPNetwork, Route], prefix: IPNetwork) -> Route | None:
    for length in range(prefix.prefixlen, -1, -1):
        if route := routes.get(prefix.supernet(new_prefix=length)):
            return route
    return None


def route_beyond_throw(
    routes: Mapping[str | None, Mapping[IPNetwork, Route]], vrf: str | None, to: IPNetwork
) -> Route | None:
    route = covering_route(routes.get(vrf, {}), to)
    return covering_route(routes.get(None, {}), to) if route and route.type is RouteType.THROW else route


def why_limited(routes: Mapping[IPNetwork, Route], rules: Rules, finished: Route) -> str:
    """Names the route or the rule from which a finished route has its MTU."""
    own = covering_route(routes, finished.to) or finished
    rule = rules.for_prefix("mtu", finished.to, own.is_default)
    return name_of(rule) if rule and own.mtu != finished.mtu else f"the route to {own.to}"


def finished_route(routes: Mapping[IPNetwork, Route], rules: Rules, prefix: IPNetwork) -> Route | None:
    """Returns the route that the dataplane should have for exactly this prefix, with the rules' MTU and MSS.

    A rule's prefix that has no route of its own gets a copy of the route that covers it, if that leads to a router.
    """
    route = routes.get(prefix)
    if route is None and rules.affects_route(prefix):
        cover = covering_route(routes, prefix)
        route = cover if cover and cover.via else None
    if route is None or not (route.via or (route.link and route.is_default)):
        return route
    is_default = route.is_default
    mtu_rule, mss_rule = rules.for_prefix("mtu", prefix, is_default), rules.for_prefix("mss", prefix, is_default)
    if route.to != prefix:
        route = replace(route, to=prefix)
    if mtu_rule:
        mtu = ruled_mtu(mtu_rule, prefix.version)
        route = replace(route, mtu=min(mtu, route.mtu or mtu))
    return replace(route, mss=mss_rule.mss) if mss_rule else route

"""Folds the rules into the routes, for destinations behind a router.

Such a destination has no neighbour entry of its own to carry its MTU and MSS, so its route carries them.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from appliance.config.scalars import Mss
from appliance.core.addresses import IPAddress, IPNetwork
from appliance.policy.rules import Rules


class RouteType(StrEnum):
    FORWARD = "forward"
    LOCAL = "local"
    BLACKHOLE = "blackhole"
    UNREACHABLE = "unreachable"
    PROHIBIT = "prohibit"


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
    next_hops: tuple[NextHop, ...] | None = None  # all, if there are several. `link` and `via` are the first's.

    @property
    def hops(self) -> tuple[NextHop, ...]:
        return self.next_hops or ((NextHop(self.link, self.via),) if self.link else ())

    def through(self, hops: Sequence[NextHop]) -> "Route":
        """With none it is unreachable. Left out, its traffic would follow a wider route instead."""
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
    down: frozenset[str] = frozenset()  # links and bridges
    silent: frozenset[tuple[str, IPAddress]] = frozenset()  # routers, each with its link

    def has_carrier(self, hop: NextHop) -> bool:
        return hop.link not in self.down

    def is_alive(self, hop: NextHop) -> bool:
        return hop.link not in self.down and (hop.link, hop.via) not in self.silent


def route_in_use(routes: Sequence[Route], liveness: Liveness) -> tuple[Route, tuple[NextHop, ...]]:
    """Of the routes to one prefix, best first, the first that works, and those of its next hops that do.

    If no router answers, packets wait for one on a link that is up. A wider route never takes over, since that
    would send a cluster's traffic to the world while the cluster's link is down.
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


def finished_route(routes: Mapping[IPNetwork, Route], rules: Rules, prefix: IPNetwork) -> Route | None:
    """The entry that the dataplane should hold for exactly this prefix, if any."""
    route = routes.get(prefix)
    if route is None and prefix in rules.route_prefixes:
        cover = covering_route(routes, prefix)
        route = replace(cover, to=prefix) if cover and cover.via else None
    if route is None or route.via is None:
        return route
    if (rule := rules.for_prefix("mtu", prefix)) and rule.mtu:
        route = replace(route, mtu=min(rule.mtu, route.mtu or rule.mtu))
    if rule := rules.for_prefix("mss", prefix):
        route = replace(route, mss=rule.mss)
    return route

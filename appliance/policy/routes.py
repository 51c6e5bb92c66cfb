"""Folds the rules into the routes, for destinations behind a router.

Such a destination has no neighbour entry of its own to carry its MTU and MSS, so its route carries them.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import StrEnum

from appliance.addresses import IPAddress, IPNetwork
from appliance.config.model import Mss
from appliance.policy.rules import Rules


class RouteType(StrEnum):
    FORWARD = "forward"
    LOCAL = "local"
    BLACKHOLE = "blackhole"
    UNREACHABLE = "unreachable"
    PROHIBIT = "prohibit"


@dataclass(frozen=True, slots=True)
class Route:
    to: IPNetwork
    type: RouteType
    link: str | None = None
    via: IPAddress | None = None
    mtu: int | None = None
    mss: Mss | None = None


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

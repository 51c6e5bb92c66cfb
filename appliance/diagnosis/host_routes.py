"""Where the routes put an address, and in which VRF two addresses are meant."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from ipaddress import ip_network

from appliance.config.model import Config
from appliance.core.addresses import IPAddress, IPNetwork
from appliance.core.errors import Refused, listed, suggestion
from appliance.core.findings import About, Cause, Finding
from appliance.policy.routes import NextHop, Route, RouteType, covering_route

type Routes = Mapping[str | None, Mapping[IPNetwork, Route]]  # by VRF

_DEFAULT = "default"


@dataclass(frozen=True, slots=True)
class HostRoute:
    address: IPAddress
    vrf: str | None
    route: Route | None
    # The link, and its VRF, that has the address's subnet or that the route leads to, if that is another VRF.
    elsewhere: tuple[str, str | None] | None = None
    avoided: tuple[NextHop, ...] = ()  # the silent ones of a multipath route, which `route` lacks

    @property
    def link(self) -> str | None:
        """The link or bridge that packets leave by, if they do."""
        if self.route is None or (self.elsewhere and self.elsewhere[0] == self.route.link):
            return None
        return self.route.link

    @property
    def router(self) -> IPAddress | None:
        return self.route.via if self.route else None

    @property
    def is_on_link(self) -> bool:
        return self.link is not None and self.router is None

    @property
    def is_own(self) -> bool:
        return self.route is not None and self.route.type is RouteType.LOCAL


def find_route(
    config: Config, routes: Routes, vrf: str | None, address: IPAddress, silent: Collection[tuple[str, IPAddress]] = ()
) -> HostRoute:
    route = covering_route(routes.get(vrf, {}), ip_network(address))
    subnets = [(each.network, link) for link in config.twinned for each in link.addresses if address in each.network]
    # Linux may lack the subnet of a link that is down, which would hide the true cause.
    for subnet, link in subnets:
        if link.vrf == vrf and (route is None or route.to.prefixlen < subnet.prefixlen):
            route = Route(subnet, RouteType.FORWARD, link.name)
    avoided: tuple[NextHop, ...] = ()
    if route and route.next_hops and (alive := [hop for hop in route.hops if (hop.link, hop.via) not in silent]):
        route, avoided = route.through(alive), tuple(hop for hop in route.hops if hop not in alive)
    strangers = [link for link in config.twinned if route and link.name == route.link and link.vrf != vrf]
    if all(link.vrf != vrf for _, link in subnets):
        strangers += [link for _, link in subnets]
    return HostRoute(address, vrf, route, (strangers[0].name, strangers[0].vrf) if strangers else None, avoided)


def choose_vrf(config: Config, routes: Routes, named: str | None, *addresses: IPAddress) -> str | None:
    """Unless one is named, that which knows the first address best, and then the others."""
    vrfs = {_DEFAULT: None} | {name: name for name in sorted(config.vrfs)}
    if named is not None:
        if named not in vrfs:
            raise Refused(f'there is no VRF called "{named}"', suggestion(named, vrfs))
        return vrfs[named]

    def merit(vrf: str | None) -> list[int]:
        host_routes = [find_route(config, routes, vrf, address) for address in addresses]
        return [
            2 if host_route.is_on_link or host_route.is_own else int(host_route.link is not None)
            for host_route in host_routes
        ]

    merits = {name: merit(vrf) for name, vrf in vrfs.items()}
    best = [name for name, each in merits.items() if each == max(merits.values())]
    if len(best) > 1 and any(merits[best[0]]):
        raise Refused(f"{addresses[0]} could be in VRF {listed(best, 'or')}", f"say which, as in --vrf {best[-1]}")
    return vrfs[best[0]]


def wrong_vrf(host_route: HostRoute) -> Finding:
    assert host_route.elsewhere, "only then is it asked for"
    link, vrf = host_route.elsewhere
    change = f'set "vrf: {host_route.vrf}" on {link}' if host_route.vrf else f'remove "vrf:" from {link}'
    return About(str(host_route.address)).problem(
        "route",
        Cause.WRONG_VRF,
        f"it is on {link}, in VRF {vrf or _DEFAULT}, and nothing passes there from VRF {host_route.vrf or _DEFAULT}",
        f'if the two are meant to meet, {change} with "applianctl config edit"',
    )


def check_route(host_route: HostRoute, refusal: str | None = None) -> Finding:
    """`refusal` is the dataplane's, of the route."""
    about, route, where = (
        About(str(host_route.address)),
        host_route.route,
        f" in VRF {host_route.vrf}" if host_route.vrf else "",
    )
    if host_route.is_own:
        return about.ok("route", f"it is the gateway's own address{where}")
    if route and refusal:
        text = f"the dataplane refused the route to {route.to}: {refusal}"
        return about.problem("route", Cause.NO_ROUTE, text, "change that route, or give the gateway fewer routes")
    if host_route.link and route:
        text = f"{route.to} {'' if route.via else 'is '}{listed(route.hops, 'or')}{where}"
        avoided = f"; not {listed(host_route.avoided, 'or')}, where no router answers" if host_route.avoided else ""
        return about.ok("route", text + avoided)
    if host_route.elsewhere:
        return wrong_vrf(host_route)
    # Each VRF ends in an unreachable default route.
    if route and (route.to.prefixlen or route.type is not RouteType.UNREACHABLE or not host_route.vrf):
        is_vague = route.type is RouteType.UNREACHABLE
        kind = (
            "is unreachable, or leads out of an interface that is no link" if is_vague else f"is of type {route.type}"
        )
        in_vrf = f" vrf {host_route.vrf}" if host_route.vrf else ""
        cure = f'see "ip{" -6" * (route.to.version == 6)} route show {route.to}{in_vrf}"'
        return about.problem("route", Cause.NO_ROUTE, f"the route to {route.to}{where} {kind}", cure)
    subnet = ip_network((host_route.address, 24 if host_route.address.version == 4 else 64), strict=False)
    entry = f"- {{to: {subnet}, via: ROUTER{f', vrf: {host_route.vrf}' if host_route.vrf else ''}}}"
    cure = f'add a line like "{entry}" under "routes:" with "applianctl config edit"'
    return about.problem("route", Cause.NO_ROUTE, f"the gateway has no route to it{where}", cure)

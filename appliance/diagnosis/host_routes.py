"""Finds and checks the gateway's route to a host, and works out which VRF the user means."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from ipaddress import ip_network

from appliance.config.model import Config
from appliance.core.addresses import IPAddress, IPNetwork
from appliance.core.errors import Refused, listed, unknown_vrf
from appliance.core.findings import About, Cause, Finding
from appliance.policy.routes import NextHop, Route, RouteType, covering_route

type Routes = Mapping[str | None, Mapping[IPNetwork, Route]]  # by VRF

_DEFAULT = "default"


@dataclass(frozen=True, slots=True)
class HostRoute:
    address: IPAddress
    vrf: str | None
    route: Route | None
    # If the address's subnet or its route is on a link of another VRF, this has that link and its VRF.
    elsewhere: tuple[str, str | None] | None = None
    avoided: tuple[NextHop, ...] = ()  # the silent next hops of a multipath route, which are left out of `route`
    leaves: str | None = None  # The host is outside this tenant's VRF, and is reached through NAT.

    @property
    def link(self) -> str | None:
        """The link or bridge by which packets to the host leave, or None if they are not forwarded."""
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
    if route and route.type is RouteType.THROW:
        outside = find_route(config, routes, None, address, silent)
        # A tenant reaches neither the gateway's addresses in the default VRF, nor the pools there.
        return HostRoute(address, vrf, None, None) if outside.is_own else replace(outside, leaves=vrf)
    subnets = [(each.network, link) for link in config.twinned for each in link.addresses if address in each.network]
    # Linux may have no route to the subnet of a link that is down. Reporting that would hide the true cause.
    for subnet, link in subnets:
        if link.vrf == vrf and (route is None or route.to.prefixlen < subnet.prefixlen):
            route = Route(subnet, RouteType.FORWARD, link.name)
    avoided: tuple[NextHop, ...] = ()
    if route and route.next_hops and (alive := [hop for hop in route.hops if (hop.link, hop.via) not in silent]):
        route, avoided = route.through(alive), tuple(hop for hop in route.hops if hop not in alive)
    in_other_vrfs = [link for link in config.twinned if route and link.name == route.link and link.vrf != vrf]
    if all(link.vrf != vrf for _, link in subnets):
        in_other_vrfs += [link for _, link in subnets]
    return HostRoute(
        address, vrf, route, (in_other_vrfs[0].name, in_other_vrfs[0].vrf) if in_other_vrfs else None, avoided
    )


def choose_vrf(config: Config, routes: Routes, named: str | None, *addresses: IPAddress) -> str | None:
    """Returns the VRF that is named, or else the one with the most direct route to the first address.

    The other addresses break a tie.
    """
    vrfs = {_DEFAULT: None} | {name: name for name in sorted(config.vrfs)}
    if named is not None:
        if named not in vrfs:
            raise unknown_vrf(named, vrfs)
        return vrfs[named]

    def merit(vrf: str | None) -> list[int]:
        host_routes = [find_route(config, routes, vrf, address) for address in addresses]
        # A host that a tenant reaches through NAT counts for less there than in the default VRF.
        return [
            (4 if each.is_on_link or each.is_own else 2 * bool(each.link)) - bool(each.leaves and each.link)
            for each in host_routes
        ]

    merits = {name: merit(vrf) for name, vrf in vrfs.items()}
    highest = max(merits.values())
    best = [name for name, each in merits.items() if each == highest]
    if len(best) > 1 and any(merits[best[0]]):
        raise Refused(f"{addresses[0]} could be in VRF {listed(best, 'or')}", f"say which, as in --vrf {best[-1]}")
    return vrfs[best[0]]


def wrong_vrf(host_route: HostRoute) -> Finding:
    assert host_route.elsewhere, "only then is it asked for"
    link, vrf = host_route.elsewhere
    change = f'set "vrf: {host_route.vrf}" on {link}' if host_route.vrf else f'remove "vrf:" from {link}'
    or_nat = f', or add a NAT rule with "vrf: {host_route.vrf}" and "out: {link}"' if vrf is None else ""
    return About(str(host_route.address)).problem(
        "route",
        Cause.WRONG_VRF,
        f"it is on {link}, in VRF {vrf or _DEFAULT}, and nothing passes there from VRF {host_route.vrf or _DEFAULT}",
        f'if the two are meant to meet, {change} with "applianctl config edit"' + or_nat,
    )


def check_route(host_route: HostRoute, refusal: str | None = None) -> Finding:
    """Returns the finding on the route to a host. `refusal` says why the dataplane refused that route, if it did."""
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
    # Every VRF but the default one ends in an unreachable default route, which just means that there is no route.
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
    cure += ', or one with "to: default"'
    return about.problem("route", Cause.NO_ROUTE, f"the gateway has no route to it{where}", cure)

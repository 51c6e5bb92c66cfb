"""Collects the limits on the MTU toward a target, from the running gateway's links, routes, peers and rules."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from ipaddress import ip_network

from appliance.config import edit
from appliance.config.model import DEFAULT_VRF, RouteConfig
from appliance.core.addresses import IPAddress, IPNetwork
from appliance.core.limits import MAX_DATAGRAM_MTU
from appliance.gateway.gateway import Gateway
from appliance.links.bridge import Bridge
from appliance.links.ethernet import EthernetLink
from appliance.links.infiniband import InfinibandLink
from appliance.policy import obstacles
from appliance.policy.obstacles import EDIT, Cure, Limit
from appliance.policy.routes import NextHop, Route, covering_route


class Limits:
    """It holds for the config that the gateway had when it was made."""

    def __init__(self, gateway: Gateway, vrf: str | None = None) -> None:
        """Looks only at the VRF with that name, or else at all."""
        self._gateway = gateway
        self._vrf = vrf
        self._tables = {own: table for own, table in gateway.mirror.routes.items() if vrf in {None, own or DEFAULT_VRF}}
        self._rules = gateway.peers.rules

    def of_link(self, link: EthernetLink | InfinibandLink, hosts: IPNetwork | None = None) -> Iterator[Limit]:
        """Yields the limits for these hosts on the link, or for one without any rule."""
        broadcast = link.broadcast if isinstance(link, InfinibandLink) else None
        mode_rule = self._rules.within(link.config.vrf).for_prefix("mode", hosts) if hosts else None
        yield from obstacles.of_link(link.config, mode_rule, broadcast.ip_mtu if broadcast else MAX_DATAGRAM_MTU)
        if isinstance(link, EthernetLink):
            yield Limit(link.max_mtu, f"the port of {link.name} allows {link.max_mtu}")

    def toward(self, prefix: IPNetwork) -> list[Limit]:
        """Returns the limits along the narrowest route to the prefix in any VRF."""
        found = ((vrf, covering_route(routes, prefix)) for vrf, routes in self._tables.items())
        usable = [(vrf, route) for vrf, route in found if route and route.link]
        if not usable:
            return [*obstacles.of_rule(self._rules.within(self._vrf).for_prefix("mtu", prefix), prefix.version)]
        return [*self.along(*max(usable, key=lambda each: each[1].to.prefixlen), prefix)]

    def of_default_routes(self, to: IPNetwork) -> list[Limit]:
        """Returns the limits along the route to 0.0.0.0/0 or ::/0 in every VRF."""
        found = ((vrf, routes.get(to)) for vrf, routes in self._tables.items())
        return [limit for vrf, route in found if route and route.link for limit in self.along(vrf, route, to)]

    def along(self, vrf: str | None, route: Route, prefix: IPNetwork) -> Iterator[Limit]:
        yield from obstacles.of_rule(
            self._rules.within(vrf).for_prefix("mtu", prefix, route.is_default), prefix.version
        )
        for hop in route.hops:
            yield from (replace(limit, router=hop.via) for limit in self._at(vrf, hop, prefix))
        # The config is asked first, because in a dry run Linux still has the route's former MTU.
        configured = self._configured.get((vrf, route.to, route.link, route.via))
        if mtu := configured.mtu if configured else route.mtu:
            yield Limit(
                mtu, f"the route to {route.to} sets {mtu}", self._cure_for(configured, prefix) if configured else None
            )

    def _at(self, vrf: str | None, hop: NextHop, prefix: IPNetwork) -> Iterator[Limit]:
        """Yields the limits toward the router, or without one toward the prefix itself."""
        gateway, hosts = self._gateway, ip_network(hop.via) if hop.via else prefix
        known = gateway.mirror.neighbours.get((hop.link, hosts[0])) if hosts.num_addresses == 1 else None
        peer = gateway.peers.by_mac.get(known.mac) if known and known.mac else None
        if peer and (facts := gateway.peers.facts(peer)):
            yield from obstacles.of_peer(self._rules, peer.link.config, [hosts[0]], facts)
            return
        link = gateway.find(hop.link)
        members = link.members if isinstance(link, Bridge) else [link] if link else []
        if known and known.mac:
            members = [each for each in members if isinstance(each, InfinibandLink) == bool(peer)]
        if members:
            yield from self.of_link(max(members, key=lambda each: each.largest_mtu), hosts)
        if hop.via:
            yield from obstacles.of_rule(self._rules.within(vrf).for_prefix("mtu", hosts), hosts.version)

    @cached_property
    def _configured(self) -> dict[tuple[str | None, IPNetwork, str | None, IPAddress | None], RouteConfig]:
        routes = (route for route in self._gateway.config.routes if route.mtu or route.to.prefixlen == 0)
        return {(each.vrf, each.to, each.link, each.via): each for each in sorted(routes, key=lambda x: -x.metric)}

    def _cure_for(self, route: RouteConfig, prefix: IPNetwork) -> Cure:
        """A narrower rule can exceed the rule for `default`, but not a route's own MTU. So that is moved to a rule."""
        is_movable = prefix.prefixlen > 0 and route.to in self._shared
        return Cure("set-mtu", "default", str(route.mtu)) if is_movable else EDIT

    @cached_property
    def _shared(self) -> set[IPNetwork]:
        return edit.defaults_with_one_mtu(self._gateway.config)

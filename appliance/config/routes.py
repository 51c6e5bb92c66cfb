"""Reads `routes`, and finds the link of each route that names only its router."""

from functools import partial

from appliance.config import values
from appliance.config.keys import Settings
from appliance.config.links import LinkReader
from appliance.config.model import MAX_NEXT_HOPS, BridgeConfig, LinkConfig, RouteConfig
from appliance.config.mtu_and_mode import route_faults
from appliance.config.syntax.nodes import MappingNode, Node
from appliance.core.addresses import IPAddress, IPNetwork, is_never_routed
from appliance.core.errors import listed

_EXAMPLE = "- {to: default, via: 192.0.2.254}"


def read_routes(reader: LinkReader, node: Node) -> tuple[RouteConfig, ...]:
    found: dict[tuple[str | None, IPNetwork, int], list[RouteConfig]] = {}
    for item in reader.document.items(node, "routes", _EXAMPLE):
        settings = reader.read(RouteConfig, item, "a route", _EXAMPLE)
        if route := _route(reader, item, settings):
            equals = found.setdefault((route.vrf, route.to, route.metric), [])
            if equals:
                _check_sharing(settings, route, equals)
            if len(equals) <= MAX_NEXT_HOPS:  # Only the first route that is one too many is reported.
                equals.append(route)
    return tuple(route for equals in found.values() for route in equals)


def _route(reader: LinkReader, node: Node, settings: Settings) -> RouteConfig | None:
    via: IPAddress | None = settings.values.get("via")
    parse_destination = partial(values.parse_destination, via=via)
    to = reader.document.value(settings.nodes["to"], parse_destination) if "to" in settings.nodes else None
    if isinstance(node, MappingNode):
        if settings.lacks("to"):
            reader.document.report(node, "this route has no destination", 'add "to:" with a prefix, or default')
        if settings.lacks("via") and settings.lacks("link"):
            reader.document.report(node, "this route has no next hop", 'add "via:" with the address of a router')
    link = _link_of(reader, settings, via)
    if to is None or link is None:
        return None
    route = RouteConfig(to, link.name, vrf=link.vrf, **settings.values)
    if via and via.version != to.version:
        settings.report(
            "via", f"{via} and {to} are of different IP versions", f"use the router's IPv{to.version} address"
        )
    settings.report_all(route_faults(to, route.mtu, reader.members(link.name)))
    if is_never_routed(to):
        settings.report("to", f"{to} is multicast, loopback or link-local, and is never routed", "remove the route")
    for subnet in reader.subnets.equal_to(to):
        if subnet.vrf == link.vrf:
            settings.report(
                "to", f"{to} is the subnet of {subnet.link}", "remove the route; to limit the MTU, use peers"
            )
    return settings.gave(route)


def _link_of(reader: LinkReader, settings: Settings, via: IPAddress | None) -> LinkConfig | BridgeConfig | None:
    faults, nodes = reader.document.faults, settings.nodes
    named = reader.find(nodes["link"]) if "link" in nodes else None
    vrf = reader.document.value(nodes["vrf"], values.parse_vrf) if "vrf" in nodes else None
    if reader.document.faults > faults:
        return None
    if named and not isinstance(named, BridgeConfig) and named.bridge:
        settings.report("link", f"{named.name} is a member of {named.bridge}", f"write {named.bridge}")
    elif named and "vrf" in nodes and named.vrf != vrf:
        settings.report("vrf", f"{named.name} is in the VRF {named.vrf or 'default'}", "a route cannot leave its VRF")
    elif via is None or (named and via.version == 6 and via.is_link_local):
        return named
    elif via.version == 6 and via.is_link_local:
        settings.report("via", f"{via} could be on any link", 'add "link:" with the name of its link')
    else:
        return _link_of_router(reader, settings, via, named.name if named else None, vrf)
    return None


def _link_of_router(
    reader: LinkReader, settings: Settings, via: IPAddress, named: str | None, vrf: str | None
) -> LinkConfig | BridgeConfig | None:
    holders = [
        subnet
        for subnet in reader.subnets.holding(via)
        if named in {None, subnet.link} and ("vrf" not in settings.nodes or subnet.vrf == vrf)
    ]
    if len(holders) > 1:
        message = f"{via} could be on {listed((subnet.link for subnet in holders), 'or')}"
        settings.report("via", message, 'add "vrf:" or "link:"')
    elif holders and any(each.vrf == holders[0].vrf for each in reader.subnets.owners(via)):
        settings.report("via", f"{via} is the gateway's own address", "use the address of the next router")
    elif holders:
        return reader.twinned(holders[0].link)
    elif reader.are_subnets_complete:
        where = named or (f"the VRF {vrf or 'default'}" if "vrf" in settings.nodes else "any link")
        hint = "use a router that shares a subnet with the gateway"
        settings.report("via", f"{via} is not in a subnet of {where}", hint)
    return None


def _check_sharing(settings: Settings, route: RouteConfig, equals: list[RouteConfig]) -> None:
    """Checks that a route can share traffic (ECMP) with the earlier routes that have its destination and metric."""
    if not (route.via and equals[0].via) or any((each.link, each.via) == (route.link, route.via) for each in equals):
        settings.report("to", f"there is already a route to {route.to}", 'remove one, or give it another "metric:"')
    elif route.mtu != equals[0].mtu:
        hint = 'give all the same "mtu:", or this one another "metric:"'
        settings.report("to", f"the routes that share the traffic to {route.to} differ in their MTU", hint)
    elif len(equals) == MAX_NEXT_HOPS:
        hint = 'give the others a higher "metric:"'
        settings.report("to", f"at most {MAX_NEXT_HOPS} routers can share the traffic to {route.to}", hint)

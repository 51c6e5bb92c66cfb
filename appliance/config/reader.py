"""Turns the file's text into a Config, or reports all its mistakes at once."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from appliance.addresses import IPAddress, IPNetwork, is_never_routed
from appliance.config import values
from appliance.config.conflicts import find_conflicts
from appliance.config.document import Document, Fields, InvalidConfig
from appliance.config.judging import read_firewall, read_flows, read_nat
from appliance.config.links import Links, parse_vrf
from appliance.config.management import read_management
from appliance.config.model import (
    DEFAULT_METRIC,
    DEFAULT_METRICS_PORT,
    DEFAULT_NODE_PORT,
    FORMAT_VERSION,
    MAX_BUFFERS,
    MAX_CONNECTIONS,
    MAX_NEXT_HOPS,
    MAX_WORKERS,
    MIN_BUFFERS,
    BridgeConfig,
    Config,
    ConnectionLimits,
    DataplaneConfig,
    LinkConfig,
    Match,
    MetricsConfig,
    Mss,
    RouteConfig,
    Rule,
    format_match,
)
from appliance.config.mtu_and_mode import route_faults, rule_faults
from appliance.config.multicast import read_multicast
from appliance.config.nodes import MappingNode, Node, ScalarNode
from appliance.config.outline import outline_of
from appliance.config.redundancy import read_redundancy
from appliance.config.routing import read_bgp, read_frr
from appliance.config.services import read_dhcp, read_dns, read_subnet_manager
from appliance.errors import listed

_SECTIONS = (
    "version",
    "ethernet",
    "infiniband",
    "bridges",
    "peers",
    "routes",
    "multicast",
    "mss",
    "connections",
    "dataplane",
    "metrics",
    "management",
    "nat",
    "firewall",
    "flows",
    "subnet_manager",
    "dhcp",
    "dns",
    "bgp",
    "frr",
    "redundancy",
    "lldp",
)
_RULE_EXAMPLE = "- {match: 198.51.100.12, mtu: 1500}"
_ROUTE_EXAMPLE = "- {to: default, via: 192.0.2.254}"


def read_config(text: str, file: str) -> Config:
    """For a config that somebody proposes."""
    with _opened(text, file) as document:
        config = _read(document)
        if conflicts := find_conflicts(config):
            origins = dict(document.origins)
            for each in conflicts:
                document.note(origins[each.item][each.key], each.message, each.hint)
            raise InvalidConfig(document.mistakes)
        return config


def read_stored_config(text: str, file: str) -> Config:
    """For a config that an earlier release may have accepted. It must still open, whatever conflicts it has."""
    with _opened(text, file) as document:
        return _read(document)


@contextmanager
def _opened(text: str, file: str) -> Iterator[Document]:
    """The nodes form no cycles. The collector would search millions of them in vain, while all threads wait."""
    gc.disable()
    try:
        document = Document(text, file)
        try:
            yield document
        finally:
            document.dismantle()
    finally:
        gc.enable()


def _read(document: Document) -> Config:
    config = _Reader(document).read()
    if document.mistakes:
        raise InvalidConfig(document.mistakes)
    return config


def _parse_metric(text: str) -> int:
    return values.parse_number(text, "metric", 1, 2**32 - 1)


def _check_sharing(fields: Fields, route: RouteConfig, equals: list[RouteConfig]) -> None:
    """Routes with one destination and metric are the next hops of one route."""
    if not (route.via and equals[0].via) or any((each.link, each.via) == (route.link, route.via) for each in equals):
        fields.note("to", f"there is already a route to {route.to}", 'remove one, or give it another "metric:"')
    elif route.mtu != equals[0].mtu:
        hint = 'give all the same "mtu:", or this one another "metric:"'
        fields.note("to", f"the routes that share the traffic to {route.to} differ in their MTU", hint)
    elif len(equals) == MAX_NEXT_HOPS:
        hint = 'give the others a higher "metric:"'
        fields.note("to", f"at most {MAX_NEXT_HOPS} routers can share the traffic to {route.to}", hint)


class _Reader:
    """Reads on after a mistake, with a stand-in for the faulty value, so that one mistake is reported once."""

    def __init__(self, document: Document) -> None:
        self._document = document
        self._top = document.fields(document.tree.root, "the config", _SECTIONS, "version: 1")
        self._check_version(self._top)
        self._links = Links(document, self._top)
        self._rules: dict[Match, Rule] = {}
        self._routes: dict[tuple[str | None, IPNetwork, int], list[RouteConfig]] = {}

    def read(self) -> Config:
        document, top = self._document, self._top
        for node in document.items(top.nodes.get("peers"), "peers", _RULE_EXAMPLE):
            self._rule(node)
        for node in document.items(top.nodes.get("routes"), "routes", _ROUTE_EXAMPLE):
            self._route(node)
        redundancy = read_redundancy(document, self._links, top.nodes.get("redundancy"))
        return Config(
            links=tuple(self._links.links.values()),
            bridges=tuple(self._links.bridges.values()),
            multicast=read_multicast(document, self._links, top.nodes.get("multicast")),
            rules=tuple(self._rules.values()),
            routes=tuple(route for equals in self._routes.values() for route in equals),
            mss=top.get("mss", values.parse_mss) or Mss.CLAMP,
            connections=self._connections(top.nodes.get("connections")),
            dataplane=self._dataplane(top.nodes.get("dataplane")),
            metrics=self._metrics(top.nodes.get("metrics")),
            management=read_management(document, self._links, top.nodes.get("management")),
            nat=read_nat(document, self._links, top.nodes.get("nat")),
            firewall=read_firewall(document, self._links, top.nodes.get("firewall")),
            flows=read_flows(document, top.nodes.get("flows")),
            subnet_manager=read_subnet_manager(document, self._links, top.nodes.get("subnet_manager")),
            dhcp=read_dhcp(document, self._links, top.nodes.get("dhcp")),
            dns=read_dns(document, self._links, top.nodes.get("dns")),
            bgp=read_bgp(document, self._links, top.nodes.get("bgp")),
            frr=read_frr(document, self._links, top.nodes.get("frr")),
            redundancy=redundancy,
            lldp=bool(top.get("lldp", values.parse_switch)),
            outline=outline_of(document.text, document.tree, self._links.subnets),
        )

    def _check_version(self, top: Fields) -> None:
        if top.lacks("version") and not self._document.mistakes:
            self._document.note_at(0, 0, "the config has no version", f'start it with "version: {FORMAT_VERSION}"')
        elif (version := top.get("version", str)) not in {None, str(FORMAT_VERSION)}:
            top.note("version", f'this release cannot read version "{version}"', f"use version {FORMAT_VERSION}")

    def _rule(self, node: Node) -> None:
        fields = self._document.fields(node, "a rule", ("match", "mode", "mtu", "mss"), _RULE_EXAMPLE)
        match = fields.get("match", values.parse_match)
        mode = fields.get("mode", values.parse_mode)
        mtu = fields.get("mtu", values.parse_mtu)
        mss = fields.get("mss", values.parse_mss)
        if fields.lacks("match") and isinstance(node, MappingNode):
            self._document.note(node, "this rule matches nothing", 'add "match:" with an address, prefix or GUID')
        if match is None:
            return
        if all(map(fields.lacks, ("mode", "mtu", "mss"))):
            message = f"the rule for {format_match(match)} sets nothing"
            self._document.note(node, message, "add mode, mtu or mss, or remove it")
        rule = Rule(match, mode, mtu, mss)
        if self._rules.setdefault(match, rule) is not rule:
            message = f"there is already a rule for {format_match(match)}"
            fields.note("match", message, "put all its settings in one rule")
        fields.note_all(rule_faults(rule, self._links.subnets, self._links.members))

    def _route(self, node: Node) -> None:
        fields = self._document.fields(node, "a route", ("to", "via", "link", "vrf", "mtu", "metric"), _ROUTE_EXAMPLE)
        via = fields.get("via", values.parse_address)
        mtu = fields.get("mtu", values.parse_mtu)
        metric = fields.get("metric", _parse_metric)
        default = values.default_route(via.version if via else 4)
        to = fields.get("to", lambda text: default if text.lower() == "default" else values.parse_prefix(text))
        if isinstance(node, MappingNode):
            if fields.lacks("to"):
                self._document.note(node, "this route has no destination", 'add "to:" with a prefix, or default')
            if fields.lacks("via") and fields.lacks("link"):
                self._document.note(node, "this route leads nowhere", 'add "via:" with the address of a router')
        link = self._route_link(fields, via)
        if to is None or link is None:
            return
        if via and via.version != to.version:
            fields.note("via", f"{via} cannot lead to {to}", f"use the router's IPv{to.version} address")
        fields.note_all(route_faults(to, mtu, self._links.members(link.name)))
        if is_never_routed(to):
            fields.note("to", f"{to} is multicast, loopback or link-local, and is never routed", "remove the route")
        for subnet in self._links.subnets.equal_to(to):
            if subnet.vrf == link.vrf:
                hint = "remove the route; to limit the MTU, use peers"
                fields.note("to", f"{to} is the subnet of {subnet.link}", hint)
        route = fields.gave(RouteConfig(to, link.name, via, mtu, metric or DEFAULT_METRIC, link.vrf))
        equals = self._routes.setdefault((link.vrf, to, route.metric), [])
        if equals:
            _check_sharing(fields, route, equals)
        if len(equals) <= MAX_NEXT_HOPS:  # One too many has had its complaint.
            equals.append(route)

    def _route_link(self, fields: Fields, via: IPAddress | None) -> LinkConfig | BridgeConfig | None:
        earlier_mistakes = len(self._document.mistakes)
        named = self._links.find(fields.nodes["link"]) if "link" in fields.nodes else None
        vrf = fields.get("vrf", parse_vrf)
        if len(self._document.mistakes) > earlier_mistakes:
            return None
        if named and not isinstance(named, BridgeConfig) and named.bridge:
            fields.note("link", f"{named.name} is a member of {named.bridge}", f"write {named.bridge}")
        elif named and "vrf" in fields.nodes and named.vrf != vrf:
            fields.note("vrf", f"{named.name} is in the VRF {named.vrf or 'default'}", "a route cannot leave its VRF")
        elif via is None or (named and via.version == 6 and via.is_link_local):
            return named
        elif via.version == 6 and via.is_link_local:
            fields.note("via", f"{via} could be on any link", 'add "link:" with the name of its link')
        else:
            return self._router_link(fields, via, named.name if named else None, vrf)
        return None

    def _router_link(
        self, fields: Fields, via: IPAddress, named: str | None, vrf: str | None
    ) -> LinkConfig | BridgeConfig | None:
        holders = [
            subnet
            for subnet in self._links.subnets.holding(via)
            if named in {None, subnet.link} and ("vrf" not in fields.nodes or subnet.vrf == vrf)
        ]
        if len(holders) > 1:
            message = f"{via} could be on {listed((subnet.link for subnet in holders), 'or')}"
            fields.note("via", message, 'add "vrf:" or "link:"')
        elif holders and any(each.vrf == holders[0].vrf for each in self._links.subnets.owners(via)):
            fields.note("via", f"{via} is the gateway's own address", "use the address of the next router")
        elif holders:
            return self._links.links.get(holders[0].link) or self._links.bridges[holders[0].link]
        elif self._links.are_subnets_complete:
            where = named or (f"the VRF {vrf or 'default'}" if "vrf" in fields.nodes else "any link")
            fields.note(
                "via", f"{via} is not in a subnet of {where}", "use a router that shares a subnet with the gateway"
            )
        return None

    def _connections(self, node: Node | None) -> ConnectionLimits:
        fields = self._document.fields(node, "connections", ("limit", "idle_timeout"), "{limit: 1024}")
        limit = fields.get("limit", lambda text: values.parse_number(text, "limit", 1, MAX_CONNECTIONS))
        idle = fields.get("idle_timeout", lambda text: values.parse_number(text, "number of seconds", 1, 86400))
        default = ConnectionLimits()
        return ConnectionLimits(limit or default.limit, idle or default.idle_timeout)

    def _dataplane(self, node: Node | None) -> DataplaneConfig:
        fields = self._document.fields(node, "dataplane", ("workers", "cpus", "buffers"), "{workers: 2}")
        number = values.parse_number_or_auto
        workers = fields.get("workers", lambda text: number(text, "number of workers", 1, MAX_WORKERS))
        buffers = fields.get("buffers", lambda text: number(text, "number of buffers", MIN_BUFFERS, MAX_BUFFERS))
        cpus = self._cpus(fields.nodes.get("cpus"))
        if len(cpus) > MAX_WORKERS and not workers:
            message = f"{len(cpus)} CPUs are more than the {MAX_WORKERS} workers that there can be"
            fields.note("cpus", message, 'name fewer, or set "workers:"')
        return DataplaneConfig(workers, cpus, buffers)

    def _metrics(self, node: Node | None) -> MetricsConfig | None:
        fields = self._document.fields(node, "metrics", ("address", "port", "node_port"), "{address: 192.0.2.1}")
        address = fields.get("address", values.parse_own_address)
        port = fields.get("port", values.parse_tcp_port) or DEFAULT_METRICS_PORT
        node_port = fields.get("node_port", lambda text: None if values.is_off(text) else values.parse_tcp_port(text))
        if "node_port" not in fields.nodes:
            node_port = DEFAULT_NODE_PORT
        if isinstance(node, MappingNode) and fields.lacks("address"):
            self._document.note(node, "the metrics have no address", 'add "address:" with one of the gateway\'s own')
        if port == node_port:
            key = "node_port" if "node_port" in fields.nodes else "port"
            fields.note(key, f"the gateway's metrics and node_exporter cannot share port {port}", "use another")
        vrfs = [subnet.vrf for subnet in self._links.subnets.owners(address)] if address else []
        if vrfs and all(vrfs):
            fields.note("address", f"{address} is in the VRF {vrfs[0]}", "use an address of the default VRF")
        return MetricsConfig(address, port, node_port) if address else None

    def _cpus(self, node: Node | None) -> tuple[int, ...]:
        if isinstance(node, ScalarNode) and node.value.lower() == "auto":
            return ()
        cpus: dict[int, None] = {}
        for item in [node] if isinstance(node, ScalarNode) else self._document.items(node, "cpus", "[2-5, 8]"):
            for cpu in self._document.value(item, values.parse_cpus) or ():
                if cpu in cpus:
                    self._document.note(item, f"CPU {cpu} is named twice", "name each CPU once")
                    break
                cpus[cpu] = None
        return tuple(cpus)

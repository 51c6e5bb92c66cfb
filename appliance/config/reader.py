"""Turns the file's text into a Config, or reports all its mistakes at once."""

from collections.abc import Iterable

from ruamel.yaml.nodes import MappingNode, Node, ScalarNode

from appliance.addresses import IPAddress, IPInterface, IPNetwork, covers, is_never_routed
from appliance.config import values
from appliance.config.document import Document, Fields, InvalidConfig, is_empty
from appliance.config.model import (
    DEFAULT_ETHERNET_MTU,
    FORMAT_VERSION,
    MAX_BUFFERS,
    MAX_CONNECTIONS,
    MAX_DATAGRAM_MTU,
    MAX_ETHERNET_MTU,
    MAX_WORKERS,
    MIN_BUFFERS,
    MIN_IPV6_MTU,
    Config,
    ConnectionLimits,
    DataplaneConfig,
    EthernetConfig,
    Guid,
    InfinibandConfig,
    LinkConfig,
    Match,
    Mode,
    Mss,
    NamedPort,
    RouteConfig,
    Rule,
    format_match,
)
from appliance.errors import suggestion

_SECTIONS = ("version", "ethernet", "infiniband", "peers", "routes", "mss", "connections", "dataplane")
_RULE_EXAMPLE = "- {match: 198.51.100.12, mtu: 1500}"
_ROUTE_EXAMPLE = "- {to: default, via: 192.0.2.254}"


def read_config(text: str, file: str) -> Config:
    document = Document(text, file)
    config = _Reader(document).read()
    if document.mistakes:
        raise InvalidConfig(document.mistakes)
    return config


def _first_ipv6(addresses: Iterable[IPInterface]) -> IPAddress | None:
    return next((address.ip for address in addresses if address.version == 6), None)


def _check_ipv6_mtu(fields: Fields, mtu: int | None, obstacle: object, whose: str = "") -> None:
    if mtu and mtu < MIN_IPV6_MTU and obstacle:
        fields.note("mtu", f"MTU {mtu} is too small for IPv6, which {obstacle}{whose} uses", "use 1280 or more")


class _Reader:
    """Reads on after a mistake, with a stand-in for the faulty value, so that one mistake is reported once."""

    def __init__(self, document: Document) -> None:
        self._document = document
        self._links: dict[str, LinkConfig] = {}
        self._subnets: list[tuple[IPInterface, str]] = []
        self._subnets_complete = True
        self._rules: dict[Match, Rule] = {}
        self._routes: dict[tuple[IPNetwork, int], RouteConfig] = {}

    def read(self) -> Config:
        document = self._document
        top = document.fields(document.root, "the config", _SECTIONS, "version: 1")
        self._check_version(top)
        for kind, read_link in (("ethernet", self._ethernet), ("infiniband", self._infiniband)):
            for key, node in document.entries(top.nodes.get(kind), kind, "NAME: {port: ..., addresses: [...]}"):
                document.value(key, values.parse_link_name)
                if key.value in self._links:
                    document.note(key, f"there is already a link called {key.value}", "give each link its own name")
                self._links[key.value] = read_link(key, node)
        for node in document.items(top.nodes.get("peers"), "peers", _RULE_EXAMPLE):
            self._rule(node)
        for node in document.items(top.nodes.get("routes"), "routes", _ROUTE_EXAMPLE):
            self._route(node)
        return Config(
            links=tuple(self._links.values()),
            rules=tuple(self._rules.values()),
            routes=tuple(self._routes.values()),
            mss=top.get("mss", values.parse_mss) or Mss.CLAMP,
            connections=self._connections(top.nodes.get("connections")),
            dataplane=self._dataplane(top.nodes.get("dataplane")),
        )

    def _check_version(self, top: Fields) -> None:
        if top.lacks("version") and not self._document.mistakes:
            self._document.note_at(0, 0, "the config has no version", f'start it with "version: {FORMAT_VERSION}"')
        elif (version := top.get("version", str)) not in {None, str(FORMAT_VERSION)}:
            top.note("version", f'this release cannot read version "{version}"', f"use version {FORMAT_VERSION}")

    def _ethernet(self, key: Node, node: Node) -> EthernetConfig:
        name = key.value
        fields = self._document.fields(node, name, ("port", "mtu", "addresses"), 'port: "0000:03:00.0"')
        port = fields.get("port", values.parse_ethernet_port)
        mtu = fields.get("mtu", values.parse_mtu)
        addresses = self._addresses(name, fields)
        if fields.lacks("port") and (is_empty(node) or isinstance(node, MappingNode)):
            self._document.note(key, f"{name} has no port", 'add "port:" with a PCI address, MAC or kernel name')
        for other in self._links.values():
            if port and other.port == port:
                fields.note("port", f"{other.name} already uses port {port}", "give each link its own port")
        if mtu and mtu > MAX_ETHERNET_MTU:
            fields.note("mtu", f"MTU {mtu} is too large for Ethernet", f"use {MAX_ETHERNET_MTU} or less")
        _check_ipv6_mtu(fields, mtu, _first_ipv6(addresses), f" on {name}")
        return EthernetConfig(name, port or NamedPort(""), mtu or DEFAULT_ETHERNET_MTU, addresses)

    def _infiniband(self, key: Node, node: Node) -> InfinibandConfig:
        name = key.value
        known = ("port", "pkey", "mode", "mtu", "addresses")
        fields = self._document.fields(node, name, known, "addresses: [198.51.100.1/24]")
        earlier_mistakes = len(self._document.mistakes)
        port = fields.get("port", values.parse_infiniband_port)
        pkey = fields.get("pkey", values.parse_pkey)
        if len(self._document.mistakes) == earlier_mistakes and not fields.has_faulty_key:
            for other in self._links.values():
                if isinstance(other, InfinibandConfig) and (other.port, other.pkey) == (port, pkey):
                    message = f"{name} has the same port and partition as {other.name}"
                    self._document.note(key, message, 'give it another "port:" or "pkey:"')
        mode = fields.get("mode", values.parse_mode) or Mode.AUTO
        mtu = fields.get("mtu", values.parse_mtu)
        addresses = self._addresses(name, fields)
        if mtu and mode is Mode.DATAGRAM and mtu > MAX_DATAGRAM_MTU:
            hint = f"set the MTU of {name} to auto or at most {MAX_DATAGRAM_MTU}, or its mode to auto"
            if mtu == 4096:
                hint = f"use {MAX_DATAGRAM_MTU}: the IPoIB header takes 4 of the fabric's 4096 bytes"
            fields.note("mtu", f"MTU {mtu} is too large for datagram mode", hint)
        _check_ipv6_mtu(fields, mtu, _first_ipv6(addresses), f" on {name}")
        return InfinibandConfig(name, port, pkey, mode, mtu, addresses)

    def _addresses(self, link: str, fields: Fields) -> tuple[IPInterface, ...]:
        earlier_mistakes = len(self._document.mistakes)
        node = fields.nodes.get("addresses")
        nodes = [node] if isinstance(node, ScalarNode) else self._document.items(node, "addresses", "[192.0.2.1/24]")
        for item in nodes:
            if address := self._document.value(item, values.parse_link_ip):
                self._check_unique(item, link, address)
                self._subnets.append((address, link))
        if fields.has_faulty_key or len(self._document.mistakes) > earlier_mistakes:
            self._subnets_complete = False
        return tuple(address for address, owner in self._subnets if owner == link)

    def _check_unique(self, node: Node, link: str, address: IPInterface) -> None:
        for other, owner in self._subnets:
            if owner != link and address.is_link_local:
                continue
            if other.ip == address.ip:
                self._document.note(node, f"{owner} already has {address.ip}", "keep one of the two")
            elif owner != link and other.network == address.network:
                self._document.note(node, f"{owner} is already in {other.network}", "give each link its own subnet")

    def _link_holding(self, prefix: IPNetwork) -> LinkConfig | None:
        holders = [(own.network.prefixlen, link) for own, link in self._subnets if covers(own.network, prefix)]
        return self._links[max(holders)[1]] if holders else None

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
        name = format_match(match)
        if all(map(fields.lacks, ("mode", "mtu", "mss"))):
            self._document.note(node, f"the rule for {name} sets nothing", "add mode, mtu or mss, or remove it")
        if match in self._rules:
            fields.note("match", f"there is already a rule for {name}", "put all its settings in one rule")
        if isinstance(match, Guid):
            for link in self._links.values():
                if isinstance(link, InfinibandConfig) and (own := _first_ipv6(link.addresses)):
                    _check_ipv6_mtu(fields, mtu, own, f" on {link.name}")
                    break
        else:
            _check_ipv6_mtu(fields, mtu, match.version == 6 and name)
            holder = self._link_holding(match)
            if mode and isinstance(holder, EthernetConfig):
                message = f"{name} is on the Ethernet link {holder.name}, which has no modes"
                fields.note("mode", message, "name a host on InfiniBand")
        self._rules[match] = Rule(match, mode, mtu, mss)

    def _route(self, node: Node) -> None:
        fields = self._document.fields(node, "a route", ("to", "via", "link", "mtu", "metric"), _ROUTE_EXAMPLE)
        via = fields.get("via", values.parse_address)
        mtu = fields.get("mtu", values.parse_mtu)
        metric = fields.get("metric", lambda text: values.parse_number(text, "metric", 1, 2**32 - 1))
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
        _check_ipv6_mtu(fields, mtu, to.version == 6 and f"the route to {to}")
        if to.version == 6 and (narrow := self._links[link].mtu) and narrow < MIN_IPV6_MTU:
            message = f"MTU {narrow} of {link} is too small for IPv6, which the route to {to} uses"
            fields.note("to", message, f"give {link} an MTU of 1280 or more")
        if is_never_routed(to):
            fields.note("to", f"{to} is multicast, loopback or link-local, and is never routed", "remove the route")
        for own, owner in self._subnets:
            if own.network == to:
                fields.note("to", f"{to} is the subnet of {owner}", "remove the route; to limit the MTU, use peers")
        route = RouteConfig(to, link, via, mtu, metric) if metric else RouteConfig(to, link, via, mtu)
        if (to, route.metric) in self._routes:
            fields.note("to", f"there is already a route to {to}", 'remove one, or give it another "metric:"')
        self._routes[to, route.metric] = route

    def _route_link(self, fields: Fields, via: IPAddress | None) -> str | None:
        named = fields.get("link", str)
        if named is not None and named not in self._links:
            hint = suggestion(named, self._links) if self._links else "define it under ethernet or infiniband"
            fields.note("link", f"there is no link called {named}", hint)
            return None
        if via is None:
            return named
        if any(own.ip == via for own, _ in self._subnets):
            fields.note("via", f"{via} is the gateway's own address", "use the address of the next router")
            return None
        if via.version == 6 and via.is_link_local:
            if named is None:
                fields.note("via", f"{via} could be on any link", 'add "link:" with the name of its link')
            return named
        holder = self._link_holding(values.parse_prefix(str(via)))
        if holder and named in {None, holder.name}:
            return holder.name
        if self._subnets_complete:
            message = f"{via} is not in a subnet of {named or 'any link'}"
            fields.note("via", message, "use a router that shares a subnet with the gateway")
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

"""Predicts what must happen to a packet according to the manual. It shares no code with the product."""

import json
from dataclasses import dataclass, field
from ipaddress import ip_address, ip_network

from tests.support.stack.network import Segment
from tests.support.stack.packets import ICMP, TCP, UDP

PROTOCOLS = {TCP: "tcp", UDP: "udp", ICMP: "icmp"}
GROUPS = {4: "239.1.2.3", 6: "ff05::123"}
FORWARDED_PORT, FORWARDED_TO = 2222, 22


def address(version, subnet, host):
    return f"198.18.{subnet}.{host}" if version == 4 else f"2001:db8:{subnet}::{host}"


def prefix(version, subnet):
    return f"198.18.{subnet}.0/24" if version == 4 else f"2001:db8:{subnet}::/64"


def is_in(host, prefixes):
    return any(ip_address(host) in ip_network(each) for each in prefixes)


@dataclass(frozen=True)
class Link:
    """Describes a link. If it has several segments, it is a bridge."""

    name: str
    segments: tuple[Segment, ...]
    subnets: tuple[int, ...]
    vrf: str | None = None

    def own(self, version):
        return address(version, self.subnets[0], 1)

    @property
    def prefixes(self):
        return [prefix(version, subnet) for version in (4, 6) for subnet in self.subnets]


@dataclass(frozen=True)
class Route:
    to: str
    link: Link
    via: str
    metric: int


@dataclass(frozen=True)
class Nat:
    source: str
    inside: Link
    out: Link
    exceptions: tuple[str, ...] = ()
    has_pool: bool = False
    forward: str | None = None  # A forwarded port leads to this inside host.

    @property
    def version(self):
        return ip_network(self.source).version

    @property
    def addresses(self):
        pool = [address(self.version, self.out.subnets[0], host) for host in (100, 101)]
        return pool if self.has_pool else [self.out.own(self.version)]


@dataclass(frozen=True)
class Side:
    link: Link | None = None
    prefixes: tuple[str, ...] = ()

    def has(self, link, host):
        return self.link in {None, link} and (not self.prefixes or is_in(host, self.prefixes))


@dataclass(frozen=True)
class Rule:
    denies: bool
    source: Side
    destination: Side
    protocol: int | None
    port: int | None


@dataclass(frozen=True)
class Fate:
    """Describes what must happen to a packet.

    If `counter` is set, the packet is dropped and counted there. Otherwise it leaves by `link` for `next_hop`, with one
    of `sources` as its source address.
    """

    counter: str | None = None
    link: Link | None = None
    next_hop: str | None = None
    destination: tuple[str, int] | None = None
    sources: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Site:
    links: tuple[Link, ...]
    routes: tuple[Route, ...] = ()
    nat: tuple[Nat, ...] = ()
    rules: tuple[Rule, ...] = ()
    outbound_only: Link | None = None
    multicast: tuple[Link, ...] = ()
    shared: Link | None = None  # This link has the virtual address of a redundant pair.
    offloads: bool = False

    @property
    def virtual(self):
        return address(4, self.shared.subnets[0], 2)

    def route(self, vrf, host, down):
        """Returns the link and the next hop for `host`. `down` holds the segments that have no carrier."""
        for link in self.links:
            if link.vrf == vrf and is_in(host, link.prefixes):
                return link, host
        found = [each for each in self.routes if each.link.vrf == vrf and is_in(host, [each.to])]
        found = [
            each for each in found if ip_network(each.to).prefixlen == max(ip_network(x.to).prefixlen for x in found)
        ]
        best = min(found, key=lambda each: (set(each.link.segments) <= down, each.metric), default=None)
        return (best.link, best.via) if best else (None, None)

    def rule_for(self, came, goes, packet, destination):
        """Returns the first firewall rule that matches, or None. Rules apply only in the default VRF."""
        matching = (
            rule
            for rule in self.rules
            if rule.source.has(came, packet.source)
            and rule.destination.has(goes, destination[0])
            and rule.protocol in {None, packet.protocol}
            and (rule.port is None or (rule.port == destination[1] and packet.protocol != ICMP))
        )
        return None if came.vrf else next(matching, None)

    def fate(self, came, packet, down):
        """Returns what must happen to a unicast packet that arrives on the link `came` and opens a flow."""
        destination, is_forwarded = (packet.destination, packet.port), False
        for nat in self.nat:
            if nat.forward and (came, packet.destination, packet.protocol) == (nat.out, came.own(nat.version), TCP):
                destination, is_forwarded = (nat.forward, FORWARDED_TO), True
                break
        goes, next_hop = self.route(came.vrf, destination[0], down)
        if goes is None:
            return Fate("no_route")
        if set(goes.segments) <= down:
            return Fate("link_down")
        rule = self.rule_for(came, goes, packet, destination)
        if rule and rule.denies:
            return Fate("firewall_denied")
        if not (rule or is_forwarded or came.vrf):
            if goes == self.outbound_only != came:
                return Fate("firewall_denied")
            if self._is_unasked(came, goes, packet):
                return Fate("nat_unasked")
        translating = (
            nat
            for nat in self.nat
            if goes == nat.out != came
            and is_in(packet.source, [nat.source])
            and not is_in(destination[0], nat.exceptions)
        )
        nat = next(translating, None)
        if nat and (nat.out, nat.version, nat.has_pool) == (self.shared, 4, False):
            return Fate(None, goes, next_hop, destination, [self.virtual])
        return Fate(None, goes, next_hop, destination, nat.addresses if nat else [packet.source])

    def _is_unasked(self, came, goes, packet):
        """Returns whether NAT drops the packet as an unsolicited one from outside.

        If NAT rules cover the destination host, their exceptions apply. For any other host on a link behind NAT, the
        exceptions of all the rules for that link apply.
        """
        rules = [nat for nat in self.nat if nat.out == came != goes]
        own = [nat for nat in rules if is_in(packet.destination, [nat.source])]
        return any(not is_in(packet.source, nat.exceptions) for nat in own or [x for x in rules if x.inside == goes])

    def multicast_links(self, is_master):
        """Returns the links that route multicast. The backup of a pair leaves the shared link to the master."""
        return [link for link in self.multicast if is_master or link != self.shared]

    def listeners(self, came, packet, down, is_master):
        """Returns the segments that get a multicast packet, and the links that would get it without firewall rules."""
        others = [link for link in self.multicast_links(is_master) if link != came and not set(link.segments) <= down]
        rules = [self.rule_for(came, link, packet, (packet.destination, packet.port)) for link in others]
        return {
            link.segments[0] for link, rule in zip(others, rules, strict=True) if not (rule and rule.denies)
        }, others

    def text(self):
        """Returns the site's config. Each section is written as JSON, which is valid YAML."""
        config = {"version": 1, "ethernet": {}, "infiniband": {}, "bridges": {}}
        for link in self.links:
            addresses = [address(v, each, 1) + ("/24" if v == 4 else "/64") for v in (4, 6) for each in link.subnets]
            own = {"addresses": addresses, **({"vrf": link.vrf} if link.vrf else {})}
            is_bridge = len(link.segments) > 1
            names = [f"member{place}" for place in range(len(link.segments))] if is_bridge else [link.name]
            if is_bridge:
                config["bridges"][link.name] = {"links": names, **own}
            for name, segment in zip(names, link.segments, strict=True):
                port = {"port": "0000:03:00.0", **({"vlan": segment.number} if segment.number else {})}
                place = port if segment.is_ethernet else {"pkey": hex(segment.number)}
                config["ethernet" if segment.is_ethernet else "infiniband"][name] = place | ({} if is_bridge else own)
        config["routes"] = [{"to": x.to, "via": x.via, "link": x.link.name, "metric": x.metric} for x in self.routes]
        config["nat"] = [*map(_nat_section, self.nat)]
        config["firewall"] = {"rules": [*map(_rule_section, self.rules)]}
        if self.outbound_only:
            config["firewall"]["outbound_only"] = self.outbound_only.name
        if self.multicast:
            names = [link.name for link in self.multicast]
            config["multicast"] = {"groups": [{"group": group, "links": names} for group in GROUPS.values()]}
        if self.shared:
            config["redundancy"] = {"id": 51, "addresses": [self.virtual]}
        config["flows"] = {"offload_above": 1 if self.offloads else "off"}
        return "".join(f"{key}: {json.dumps(value)}\n" for key, value in config.items())


def _nat_section(nat):
    section = {"from": nat.source, "out": nat.out.name, "except": list(nat.exceptions)}
    if nat.has_pool:
        section["pool"] = "-".join(nat.addresses)
    if nat.forward:
        host = nat.forward if nat.version == 4 else f"[{nat.forward}]"
        section["forward"] = [{"port": FORWARDED_PORT, "to": f"{host}:{FORWARDED_TO}"}]
    return section


def _rule_section(rule):
    section = {"action": "deny" if rule.denies else "allow"}
    for key, side in ("from", rule.source), ("to", rule.destination):
        if names := [*([side.link.name] if side.link else []), *side.prefixes]:
            section[key] = names
    return (
        section
        | ({"protocol": PROTOCOLS[rule.protocol]} if rule.protocol else {})
        | ({"ports": rule.port} if rule.port else {})
    )

"""Predicts what must happen to a packet according to the manual. It shares no code with the product."""

from dataclasses import dataclass, field
from ipaddress import ip_address, ip_network

from tests.support.stack.network import Segment
from tests.support.stack.packets import ICMP, TCP, UDP

PROTOCOLS = {TCP: "tcp", UDP: "udp", ICMP: "icmp"}
GROUPS = {4: "239.1.2.3", 6: "ff05::123"}
FORWARDED_PORT, FORWARDED_TO = 2222, 22
TENANTS = "red", "blue"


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
    def virtual(self):
        return address(4, self.subnets[0], 2)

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
    destinations: tuple[str, ...] = ()  # A tenant that leaves its VRF may reach only these.

    @property
    def version(self):
        return ip_network(self.source).version

    @property
    def vrf(self):
        return self.inside.vrf

    @property
    def leaves_vrf(self):
        return self.out.vrf != self.vrf

    @property
    def addresses(self):
        first = 110 + 10 * TENANTS.index(self.vrf) if self.leaves_vrf else 100
        pool = [address(self.version, self.out.subnets[0], host) for host in (first, first + 1)]
        return pool if self.has_pool else [self.out.own(self.version)]

    @property
    def forwarded_address(self):
        return self.addresses[0] if self.leaves_vrf else self.out.own(self.version)

    def reaches(self, host):
        return not self.destinations or is_in(host, self.destinations)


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
    vrf: str | None = None
    rejects: bool = False
    is_watched: bool = False  # It has a name, and logs.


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
    sharing_tenants: tuple[Link, ...] = ()  # While there is a pair, these links have a virtual address too.
    served: tuple[Link, ...] = ()  # These have DHCP, DNS, BGP, `peers` rules and rates, which change no packet's fate.

    @property
    def shared_links(self):
        return (self.shared, *self.sharing_tenants) if self.shared else ()

    def exits(self, vrf):
        return [nat.out for nat in self.nat if nat.vrf == vrf and nat.leaves_vrf]

    def route(self, vrf, host, down):
        """Returns the link and the next hop for `host`. `down` holds the segments that have no carrier.

        What a tenant may reach through NAT goes by the default VRF's routes, unless it has as good a route itself.
        """
        found = [Route(to, link, host, 0) for link in self.links for to in link.prefixes if link.vrf == vrf] + [
            each for each in self.routes if each.link.vrf == vrf
        ]
        found = [each for each in found if is_in(host, [each.to])]
        longest = max((ip_network(each.to).prefixlen for each in found), default=-1)
        for nat in (each for each in self.nat if each.vrf == vrf and each.leaves_vrf):
            outside = nat.destinations or ["0.0.0.0/0" if nat.version == 4 else "::/0"]
            if any(is_in(host, [each]) and ip_network(each).prefixlen > longest for each in outside):
                link, next_hop = self.route(None, host, down)
                return (link, next_hop) if link in self.exits(vrf) else (None, None)
        found = [each for each in found if ip_network(each.to).prefixlen == longest]
        best = min(found, key=lambda each: (set(each.link.segments) <= down, each.metric), default=None)
        return (best.link, best.via) if best else (None, None)

    def rule_for(self, came, goes, packet, destination):
        """Returns the first firewall rule that matches, or None. A flow that leaves a tenant's VRF is the tenant's."""
        matching = (
            rule
            for rule in self.rules
            if rule.vrf == (came.vrf or goes.vrf)
            and rule.source.has(came, packet.source)
            and rule.destination.has(goes, destination[0])
            and rule.protocol in {None, packet.protocol}
            and (rule.port is None or (rule.port == destination[1] and packet.protocol != ICMP))
        )
        return next(matching, None)

    def fate(self, came, packet, down):
        """Returns what must happen to a unicast packet that arrives on the link `came` and opens a flow."""
        vrf, destination, is_forwarded = came.vrf, (packet.destination, packet.port), False
        for nat in self.nat:
            if nat.forward and (came, packet.destination, packet.protocol) == (nat.out, nat.forwarded_address, TCP):
                if not nat.reaches(packet.source):
                    return Fate("host_firewall")
                vrf, destination, is_forwarded = nat.vrf, (nat.forward, FORWARDED_TO), True
                break
        goes, next_hop = self.route(vrf, destination[0], down)
        if goes is None:
            return Fate("no_route")
        if set(goes.segments) <= down:
            return Fate("link_down")
        rule = self.rule_for(came, goes, packet, destination)
        if rule and rule.denies:
            return Fate("firewall_rejected" if rule.rejects else "firewall_denied")
        if not (rule or is_forwarded) and goes.vrf == vrf:
            if goes == self.outbound_only != came:
                return Fate("firewall_denied")
            if self._is_unasked(came, goes, packet):
                return Fate("nat_unasked")
        translating = (
            nat
            for nat in self.nat
            if (nat.vrf, nat.out) == (vrf, goes)
            and goes != came
            and is_in(packet.source, [nat.source])
            and nat.reaches(destination[0])
            and not is_in(destination[0], nat.exceptions)
        )
        nat = next(translating, None)
        if not nat and goes.vrf != vrf:
            return Fate("vrf_crossing")
        if nat and nat.out in self.shared_links and (nat.version, nat.has_pool) == (4, False):
            return Fate(None, goes, next_hop, destination, [nat.out.virtual])
        return Fate(None, goes, next_hop, destination, nat.addresses if nat else [packet.source])

    def _is_unasked(self, came, goes, packet):
        """Returns whether NAT drops the packet as an unsolicited one from outside.

        If NAT rules cover the destination host, their exceptions apply. For any other host on a link behind NAT, the
        exceptions of all the rules for that link apply.
        """
        rules = [nat for nat in self.nat if nat.out == came != goes and not nat.leaves_vrf]
        own = [nat for nat in rules if is_in(packet.destination, [nat.source])]
        return any(not is_in(packet.source, nat.exceptions) for nat in own or [x for x in rules if x.inside == goes])

    def multicast_links(self, is_master):
        """Returns the links that route multicast. The backup of a pair leaves the shared links to the master."""
        return [link for link in self.multicast if is_master or link not in self.shared_links]

    def listeners(self, came, packet, down, is_master):
        """Returns the segments that get a multicast packet, and the links that would get it without firewall rules."""
        others = [link for link in self.multicast_links(is_master) if link != came and link.vrf == came.vrf]
        others = [link for link in others if not set(link.segments) <= down]
        rules = [self.rule_for(came, link, packet, (packet.destination, packet.port)) for link in others]
        return {
            link.segments[0] for link, rule in zip(others, rules, strict=True) if not (rule and rule.denies)
        }, others

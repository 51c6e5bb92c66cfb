"""Declares and checks the config section `dhcp`."""

from collections.abc import Iterator
from dataclasses import dataclass

from appliance.config import kinds, values
from appliance.config.claims import Conflict, OtherHosts
from appliance.config.keys import Settings, key
from appliance.config.links import LinkReader
from appliance.config.model import Config, Section
from appliance.config.scalars import MIN_MTU, Guid, MacPort
from appliance.config.subnets import Subnets
from appliance.config.syntax.nodes import Node
from appliance.core.addresses import AddressRange, IPAddress
from appliance.core.errors import Refused
from appliance.features.dhcp.config.options import Boot, HostRoute, read_boot, read_routes
from appliance.features.dhcp.config.shared import (
    IPV4,
    ToldMtu,
    arriving_in,
    is_virtual,
    parse_name,
    told_mtu,
    virtual_by_vrf,
)

_SHORTEST_LEASE = 120  # dnsmasq accepts no shorter lease, in seconds.
_LEASE_EXAMPLE = "- {match: 0x0002c90300a1b2c3, address: 198.51.100.11}"
# This nftables match selects DHCP replies: the first byte after the UDP header is 2 (BOOTREPLY).
_BOOTP_REPLY = "@th,64,8 2"


def _parse_client(text: str) -> Guid | MacPort:
    try:
        if isinstance(port := values.parse_ethernet_port(text), MacPort):
            return port
    except Refused:
        pass
    return values.parse_guid(text)


def _parse_host_name(text: str) -> str:
    name = parse_name(text)
    if "." in name:
        raise Refused(f"{text} has a domain in it", f'write {name.partition(".")[0]}, and set "domain:"')
    # In a dhcp-host line, dnsmasq would read such a name as a keyword or a lease time.
    if name in {"ignore", "infinite"} or (name[:-1].isdigit() and name[-1] in "smhdw"):
        raise Refused(f'"{text}" cannot name a host here', "use another name")
    return name


def _parse_lease_time(text: str) -> int:
    if not _SHORTEST_LEASE <= (seconds := values.parse_seconds(text)) <= 365 * 86400:
        raise Refused(f"a lease cannot last {text}", "use from 2m to 365d")
    return seconds


@dataclass(frozen=True, slots=True)
class FixedLease:
    match: Guid | MacPort = key(kinds.scalar(_parse_client, kinds.HARDWARE), "A port GUID, or a MAC.", required=True)
    address: IPAddress = key(IPV4, "The address that it always gets.", required=True)
    name: str | None = key(kinds.scalar(_parse_host_name), "Its host name.", default=None)


@dataclass(frozen=True, slots=True)
class DhcpConfig:
    """The DHCP settings of one link. The gateway is a relay there if `relay` is set, and otherwise a server."""

    link: str
    relay: tuple[IPAddress, ...] = key(
        kinds.one_or_more(IPV4, "[192.0.2.67]"),
        "The servers to pass requests to. Without it, the gateway is the server.",
        default=(),
    )
    range: AddressRange | None = key(
        kinds.scalar(values.parse_range), "The addresses that any host may get, like 198.51.100.100-199.", default=None
    )
    leases: tuple[FixedLease, ...] = key(kinds.list_of(FixedLease), "Fixed addresses.", default=())
    lease_seconds: int = key(
        kinds.scalar(_parse_lease_time, kinds.TEXT_OR_NUMBER),
        "How long a lease lasts, like 30m or 2d.",
        name="lease_time",
        default=12 * 3600,
        shown="12h",
    )
    dns: tuple[IPAddress, ...] = key(
        kinds.one_or_more(IPV4, "[192.0.2.53]"),
        "The name servers to announce. By default the gateway, if it forwards DNS there.",
        default=(),
    )
    domain: str | None = key(kinds.scalar(parse_name), "The hosts' domain.", default=None)
    mtu: ToldMtu = key(
        told_mtu(MIN_MTU),
        "The MTU to announce. auto is one that every host of the link can use.",
        default=None,
        shown="off",
    )
    default_route: bool = key(kinds.SWITCH, "With off, the gateway is not the hosts' default router.", default=True)
    routes: tuple[HostRoute, ...] = key(kinds.list_of(HostRoute), "Further routes to announce.", default=())
    boot: tuple[Boot, ...] = key(kinds.list_of(Boot), "What hosts boot from the network.", default=())


def _read_dhcp(reader: LinkReader, node: Node) -> tuple[DhcpConfig, ...]:
    found = []
    for name, item in reader.document.entries(node, "dhcp", "ib0: {relay: 192.0.2.67}"):
        link = reader.find_twinned(name)
        settings = reader.read(DhcpConfig, item, f"DHCP on {name.value}", "{relay: 192.0.2.67}")
        if link is None:
            continue
        if not (own := reader.subnets_of(link, 4)):
            if reader.are_subnets_complete:
                reader.document.report(name, f"{link.name} has no fixed IPv4 address", "give it one")
            continue
        leases, routes = _read_leases(reader, settings, own), read_routes(reader, settings, own)
        dhcp = DhcpConfig(link.name, leases=leases, routes=routes, boot=read_boot(reader, settings), **settings.values)
        if settings.is_valid:
            _check_dhcp(reader, name, settings, dhcp, own)
        found.append(settings.gave(dhcp))
    return tuple(found)


def _misplaced(hosts: AddressRange, own: Subnets) -> str | None:
    """Returns why hosts cannot be given these addresses, or None if they can. `own` has the link's subnets."""
    candidates = own.owners(hosts.first) if hosts.num_addresses == 1 else own
    if clash := next((each.own.ip for each in candidates if each.own in hosts), None):
        return f"{clash} is the gateway's own address"
    for subnet in (each.own.network for each in own.covering(hosts.first)):
        if hosts.last in subnet:
            edges = [edge for edge in (subnet[0], subnet[-1]) if edge in hosts and subnet.prefixlen < 31]
            return f"{edges[0]} is not a host's address in {subnet}" if edges else None
    return f"{hosts if hosts.num_addresses > 1 else hosts.first} is not in a subnet of this link"


def _check_dhcp(reader: LinkReader, name: Node, settings: Settings, dhcp: DhcpConfig, own: Subnets) -> None:
    if dhcp.relay and (extra := next((each for each in settings.nodes if each != "relay"), None)):
        settings.report(extra, f"a relay has no {extra} of its own", 'remove either this or "relay:"')
    elif not (dhcp.relay or dhcp.range or dhcp.leases):
        reader.document.report(name, f"DHCP on {dhcp.link} has nothing to do", 'add "relay:", "range:" or "leases:"')
    elif dhcp.range and (fault := _misplaced(dhcp.range, own)):
        settings.report("range", fault, f"name a part of {own.first.network} that is free")
    elif near := next((server for server in dhcp.relay if own.covering(server)), None):
        settings.report("relay", f"{near} is on {dhcp.link} itself", "hosts there reach it without a relay")


def _read_leases(reader: LinkReader, dhcp: Settings, own: Subnets) -> tuple[FixedLease, ...]:
    leases, seen = [], set[object]()
    for item in reader.document.items(dhcp.nodes.get("leases"), "leases", _LEASE_EXAMPLE):
        settings = reader.read(FixedLease, item, "a lease", _LEASE_EXAMPLE)
        if not settings.check_complete():
            continue
        lease = FixedLease(**settings.values)
        if fault := _misplaced(AddressRange(lease.address, lease.address), own):
            settings.report("address", fault, f"use a free address of {own.first.network}")
        for name, value in (("match", lease.match), ("address", lease.address), ("name", lease.name)):
            if value and value in seen:
                settings.report(name, f"{value} is in another lease already", "keep one of the two")
            seen.add(value)
        leases.append(settings.gave(lease))
    return tuple(leases)


class _Dhcp(Section[tuple[DhcpConfig, ...]]):
    def conflicts(self, config: Config) -> Iterator[Conflict]:
        virtual = virtual_by_vrf(config)
        for dhcp in self.of(config):
            for address in virtual.get(config.vrf_of(dhcp.link), ()):
                if address in dhcp.relay:
                    yield Conflict(dhcp, "relay", is_virtual(address), "name the DHCP server")
                if dhcp.range and address in dhcp.range:
                    yield Conflict(dhcp, "range", is_virtual(address), "name a range without it")
                for lease in (lease for lease in dhcp.leases if lease.address == address):
                    yield Conflict(lease, "address", is_virtual(address), "use a free address")

    def other_hosts(self, config: Config) -> Iterator[OtherHosts]:
        for dhcp in self.of(config):
            vrf = config.vrf_of(dhcp.link)
            yield from (OtherHosts(vrf, server, "a DHCP server") for server in dhcp.relay)
            yield from (OtherHosts(vrf, lease.address, "a fixed lease") for lease in dhcp.leases)
            if dhcp.range:
                yield OtherHosts(vrf, dhcp.range, "in a DHCP range")

    def openings(self, config: Config) -> Iterator[str]:
        relays: dict[str | None, list[str]] = {}
        for dhcp in self.of(config):
            yield f"{config.arriving_by(dhcp.link)} meta nfproto ipv4 udp dport 67 accept"
            if dhcp.relay:
                own = (str(each.ip) for each in config.addresses_on(dhcp.link) if each.version == 4)
                relays.setdefault(config.vrf_of(dhcp.link), []).extend(own)
        for vrf, ours in relays.items():
            # A server with several addresses may answer from any of them, so this rule does not match the source.
            yield f"{arriving_in(config, vrf)} ip daddr {{ {', '.join(ours)} }} udp dport 67 {_BOOTP_REPLY} accept"


DHCP = _Dhcp(
    "dhcp",
    kinds.by_link(DhcpConfig, _read_dhcp),
    "A DHCP relay or server, by the name of its link or bridge.",
    default=(),
)

"""Declares the config section `management`, which says how the gateway is reached and which servers it uses."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from ipaddress import ip_network

from appliance.config import kinds, values
from appliance.config.keys import Kind, Settings, key
from appliance.config.links import TWINNED_LINKS, LinkReader
from appliance.config.model import Config, EthernetConfig, Section
from appliance.config.scalars import EthernetPort
from appliance.config.syntax.nodes import Node, ScalarNode
from appliance.core.addresses import IPAddress, IPInterface, Ranges
from appliance.core.errors import Refused

_SYSLOG_PORT = 514
_SYSLOG = re.compile(r"(?:(udp|tcp)://)?(?:\[([^]]*)\]|([^:/]*))(?::([^:/]*))?")


@dataclass(frozen=True, slots=True)
class SyslogServer:
    host: str
    port: int
    protocol: str


def parse_syslog(text: str) -> SyslogServer:
    if text.count(":") > 1 and "[" not in text and "/" not in text:
        return SyslogServer(values.parse_host(text), _SYSLOG_PORT, "udp")
    if not (found := _SYSLOG.fullmatch(text.lower())):
        raise Refused(f'"{text}" is not a syslog server', "write it like 203.0.113.5 or tcp://logs.example.org:514")
    port = _SYSLOG_PORT if found[4] is None else values.parse_number(found[4], "port", 1, 65535)
    return SyslogServer(values.parse_host(found[2] or found[3] or ""), port, found[1] or "udp")


def _parse_own_address(text: str) -> IPInterface:
    if text.lower() == "dhcp":
        raise Refused("dhcp cannot stand in a list", 'write "addresses: dhcp", or list only fixed addresses')
    return values.parse_link_ip(text)


def _read_addresses(reader: LinkReader, node: Node, name: str) -> tuple[IPInterface, ...]:
    if isinstance(node, ScalarNode) and node.value.lower() == "dhcp":
        return ()
    items = reader.document.one_or_more(node, name, "[203.0.113.2/24]")
    return tuple(dict.fromkeys(filter(None, (reader.document.value(item, _parse_own_address) for item in items))))


@dataclass(frozen=True, slots=True)
class ManagementConfig:
    port: EthernetPort | None = key(
        kinds.scalar(values.parse_ethernet_port, kinds.HARDWARE),
        "A NIC that stays with Linux, by PCI address, MAC or kernel name.",
        default=None,
    )
    addresses: tuple[IPInterface, ...] = key(
        Kind(kinds.one_or_list(kinds.TEXT), _read_addresses, may_be_blank=True),
        "Its addresses with prefix lengths.",
        default=(),
        shown="dhcp",
    )
    routers: tuple[IPAddress, ...] = key(
        kinds.one_or_more(kinds.ADDRESS, "[203.0.113.1]"),
        "Its default routers, if the addresses are fixed.",
        default=(),
    )
    dns: tuple[IPAddress, ...] = key(
        kinds.one_or_more(kinds.ADDRESS, "[203.0.113.5]"), "Name servers, in place of those from DHCP.", default=()
    )
    ntp: tuple[str, ...] = key(
        kinds.one_or_more(kinds.scalar(values.parse_host), "[time.example.org]"),
        "Time servers, in place of those from DHCP.",
        default=(),
    )
    syslog: SyslogServer | None = key(
        kinds.scalar(parse_syslog),
        "Where the journal is sent, like 203.0.113.5 or tcp://logs.example.org:514.",
        default=None,
    )
    in_band: tuple[str, ...] = key(TWINNED_LINKS, "The links and bridges on which ssh is accepted.", default=())


def _read(reader: LinkReader, node: Node) -> ManagementConfig:
    settings = reader.read(ManagementConfig, node, "management", "{port: eno1}")
    management = ManagementConfig(**settings.values)
    for link in (link for link in map(reader.twinned, management.in_band) if link.vrf):
        message = f"{link.name} is in the VRF {link.vrf}, and ssh would let that tenant manage all the others"
        settings.report("in_band", message, "name a link of the default VRF, or use a management port")
    if settings.is_valid:
        _check_port(settings, reader, management)
    return settings.gave(management)


def _check_port(settings: Settings, reader: LinkReader, management: ManagementConfig) -> None:
    if management.port is None:
        for name in ("addresses", "routers"):
            if name in settings.nodes and settings.lacks("port"):
                settings.report(name, f"there is no management port to have these {name}", 'add "port:"')
        return
    for link in reader.links.values():
        if isinstance(link, EthernetConfig) and management.port in link.ports:
            settings.report(
                "port", f"{link.name} already uses port {management.port}", f'use "in_band: [{link.name}]" instead'
            )
    routed = [subnet for subnet in reader.subnets if subnet.vrf is None]
    taken = Ranges(subnet.own.network for subnet in routed)
    for network in dict.fromkeys(own.network for own in management.addresses if not own.is_link_local):
        for subnet in routed if taken.overlaps(network) else ():
            if network.overlaps(subnet.own.network):
                message = f"{network} overlaps {subnet.own.network} of {subnet.link}"
                settings.report("addresses", message, "give management a subnet of its own")
    near, own = Ranges(each.network for each in management.addresses), {each.ip for each in management.addresses}
    for router in management.routers:
        is_near = (router.version == 6 and router.is_link_local) or near.covers(ip_network(router))
        if not own:
            settings.report("routers", "DHCP names the routers", 'remove this, or add fixed "addresses:"')
        elif router in own or not is_near:
            settings.report("routers", f"{router} is not another host in a management subnet", "name one that is")


class _Management(Section[ManagementConfig]):
    def management_port(self, config: Config) -> EthernetPort | None:
        return self.of(config).port

    def own_addresses(self, config: Config) -> Iterable[tuple[object, str, IPAddress]]:
        return ((self.of(config), "addresses", each.ip) for each in self.of(config).addresses)

    def admits_ssh(self, config: Config) -> bool:
        return bool(self.of(config).port or self.of(config).in_band)

    def openings(self, config: Config) -> Iterable[str]:
        return (f'iifname "{name}" tcp dport 22 accept' for name in self.of(config).in_band)


MANAGEMENT = _Management(
    "management",
    kinds.mapping(ManagementConfig, _read),
    "How the gateway itself is reached. Without it, only by the console.",
    default=ManagementConfig(),
)
SECTIONS = (MANAGEMENT,)

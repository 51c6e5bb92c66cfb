"""Reads the section on how the gateway itself is reached, and what it reaches."""

import re
from ipaddress import ip_network

from appliance.addresses import IPInterface, Ranges
from appliance.config import values
from appliance.config.document import Document, Fields
from appliance.config.links import Links
from appliance.config.model import EthernetConfig, ManagementConfig, SyslogServer
from appliance.config.nodes import Node, ScalarNode
from appliance.errors import Refused

_KEYS = ("port", "addresses", "routers", "dns", "ntp", "syslog", "in_band")
_SYSLOG_PORT = 514
_SYSLOG = re.compile(r"(?:(udp|tcp)://)?(?:\[([^]]*)\]|([^:/]*))(?::([^:/]*))?")


def parse_syslog(text: str) -> SyslogServer:
    if text.count(":") > 1 and "[" not in text and "/" not in text:
        return SyslogServer(values.parse_host(text), _SYSLOG_PORT, "udp")
    if not (found := _SYSLOG.fullmatch(text.lower())):
        raise Refused(f'"{text}" is not a syslog server', "write it like 203.0.113.5 or tcp://logs.example.org:514")
    port = _SYSLOG_PORT if found[4] is None else values.parse_number(found[4], "port", 1, 65535)
    return SyslogServer(values.parse_host(found[2] or found[3] or ""), port, found[1] or "udp")


def read_management(document: Document, links: Links, node: Node | None) -> ManagementConfig:
    fields = document.fields(node, "management", _KEYS, "{port: eno1}")
    earlier_mistakes = len(document.mistakes)
    given = fields.nodes.get("addresses")
    is_dhcp = isinstance(given, ScalarNode) and given.value.lower() == "dhcp"
    management = ManagementConfig(
        port=fields.get("port", values.parse_ethernet_port),
        addresses=() if is_dhcp else links.each(fields, "addresses", _parse_own_address, "[203.0.113.2/24]"),
        routers=links.each(fields, "routers", values.parse_address, "[203.0.113.1]"),
        dns=links.each(fields, "dns", values.parse_address, "[203.0.113.5]"),
        ntp=links.each(fields, "ntp", values.parse_host, "[time.example.org]"),
        syslog=fields.get("syslog", parse_syslog),
        in_band=links.routed_names(fields, "in_band"),
    )
    if len(document.mistakes) == earlier_mistakes:
        _check_port(fields, links, management)
    return management


def _parse_own_address(text: str) -> IPInterface:
    if text.lower() == "dhcp":
        raise Refused("dhcp cannot stand in a list", 'write "addresses: dhcp", or list only fixed addresses')
    return values.parse_link_ip(text)


def _check_port(fields: Fields, links: Links, management: ManagementConfig) -> None:
    if management.port is None:
        for key in ("addresses", "routers"):
            if key in fields.nodes and fields.lacks("port"):
                fields.note(key, f"there is no management port to have these {key}", 'add "port:"')
        return
    for link in links.links.values():
        if isinstance(link, EthernetConfig) and management.port in link.ports:
            fields.note(
                "port", f"{link.name} already uses port {management.port}", f'use "in_band: [{link.name}]" instead'
            )
    routed = [subnet for subnet in links.subnets if subnet.vrf is None]
    taken = Ranges(subnet.own.network for subnet in routed)
    for network in dict.fromkeys(own.network for own in management.addresses if not own.is_link_local):
        for subnet in routed if taken.overlaps(network) else ():
            if network.overlaps(subnet.own.network):
                message = f"{network} overlaps {subnet.own.network} of {subnet.link}"
                fields.note("addresses", message, "give management a subnet of its own")
    near, own = Ranges(each.network for each in management.addresses), {each.ip for each in management.addresses}
    for router in management.routers:
        is_near = (router.version == 6 and router.is_link_local) or near.covers(ip_network(router))
        if not own:
            fields.note("routers", "DHCP names the routers", 'remove this, or add fixed "addresses:"')
        elif router in own or not is_near:
            fields.note("routers", f"{router} is no other host in a management subnet", "name one that is")

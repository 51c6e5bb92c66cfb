"""Declares and checks the lists `boot` and `routes`, which a DHCP server passes on to its hosts."""

import re
from dataclasses import dataclass
from enum import StrEnum

from appliance.config import kinds, values
from appliance.config.keys import Settings, key
from appliance.config.links import LinkReader
from appliance.config.subnets import Subnets
from appliance.core.addresses import IPAddress, IPNetwork
from appliance.core.errors import Refused
from appliance.features.dhcp.config.shared import IPV4

# The routes and the default route must fit one option of 255 bytes, at up to nine bytes each.
MAX_ROUTES = 24
_LONGEST_FILE = 127  # This is the room in a DHCP message.
_BOOT_EXAMPLE = "- {architecture: uefi-x64, server: 192.0.2.69, file: ipxe.efi}"
_ROUTE_EXAMPLE = "- {to: 203.0.113.0/24}"


class Architecture(StrEnum):
    BIOS = "bios"
    UEFI_X64 = "uefi-x64"
    UEFI_ARM64 = "uefi-arm64"
    HTTP_X64 = "http-x64"
    HTTP_ARM64 = "http-arm64"
    IPXE = "ipxe"  # This is iPXE on any machine. It needs a file of its own, or it would load itself for ever.

    @property
    def is_http(self) -> bool:
        return self in {Architecture.HTTP_X64, Architecture.HTTP_ARM64}


def _parse_file(text: str) -> str:
    if not re.fullmatch("[!#-~]+", text):
        raise Refused(f'"{text}" cannot name a boot file', "use ASCII without spaces or double quotes")
    if len(text) > _LONGEST_FILE:
        raise Refused("the name of this boot file is too long", f"use up to {_LONGEST_FILE} characters")
    return text


def _parse_destination(text: str) -> IPNetwork:
    if (prefix := values.parse_destination(text, None)).version != 4:
        raise Refused(f"{text} is an IPv6 prefix", "DHCP is for IPv4 here")
    return prefix


@dataclass(frozen=True, slots=True)
class Boot:
    file: str = key(kinds.scalar(_parse_file), "The file to boot, or its URL.", required=True)
    server: IPAddress | None = key(IPV4, "The TFTP server that has the file. A URL needs none.", default=None)
    architecture: Architecture | None = key(
        kinds.choice(Architecture, "an architecture"), "The clients that this is for.", default=None, shown="all others"
    )


@dataclass(frozen=True, slots=True)
class HostRoute:
    to: IPNetwork = key(kinds.scalar(_parse_destination), "A prefix, or default.", required=True)
    via: IPAddress | None = key(IPV4, "A router on the link.", default=None, shown="the gateway")


def read_boot(reader: LinkReader, dhcp: Settings) -> tuple[Boot, ...]:
    found: dict[Architecture | None, Boot] = {}
    for item in reader.document.items(dhcp.nodes.get("boot"), "boot", _BOOT_EXAMPLE):
        settings = reader.read(Boot, item, "a boot file", _BOOT_EXAMPLE)
        if not settings.check_complete():
            continue
        boot = Boot(**settings.values)
        is_url = "://" in boot.file
        if boot.architecture in found:
            whom = boot.architecture or "all other clients"
            settings.report("file", f"there is already a file for {whom}", 'give each its own "architecture:"')
        elif boot.architecture and boot.architecture.is_http and not is_url:
            settings.report("file", f"{boot.architecture} boots from a URL", "write it like http://192.0.2.69/ipxe.efi")
        elif not (boot.server or is_url):
            settings.report("file", "the gateway serves no files", 'add "server:" with the TFTP server that has it')
        found[boot.architecture] = boot
    return tuple(found.values())


def read_routes(reader: LinkReader, dhcp: Settings, own: Subnets) -> tuple[HostRoute, ...]:
    found: dict[IPNetwork, HostRoute] = {}
    for item in reader.document.items(dhcp.nodes.get("routes"), "routes", _ROUTE_EXAMPLE):
        settings = reader.read(HostRoute, item, "a route", _ROUTE_EXAMPLE)
        if not settings.check_complete():
            continue
        route = HostRoute(**settings.values)
        if route.to in found:
            settings.report("to", f"there is already a route to {route.to}", "keep one of the two")
        elif route.via and not own.covering(route.via):
            settings.report("via", f"{route.via} is not in a subnet of this link", "name a router that its hosts reach")
        elif len(found) == MAX_ROUTES:
            settings.report("to", f"DHCP has room for only {MAX_ROUTES} routes", "join some into wider prefixes")
            break
        found[route.to] = route
    return tuple(found.values())

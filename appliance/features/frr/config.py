"""Declares and checks the config sections `bgp` and `frr`."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from ipaddress import IPv4Address

from appliance.config import kinds, values
from appliance.config.claims import Conflict, OtherHosts
from appliance.config.keys import key
from appliance.config.links import ROUTED_LINKS, LinkReader
from appliance.config.model import Config, InfinibandConfig, Section
from appliance.config.store import IncludedFiles
from appliance.config.syntax.nodes import Node
from appliance.core.addresses import IPAddress
from appliance.core.errors import Refused
from appliance.features.frr.site_file import outbound_only_neighbours, read_site_file

MAX_BGP_NEIGHBOURS = 64

_BGP, _BFD, _OSPF = "tcp dport 179", "udp dport { 3784, 3785, 4784 }", "meta l4proto 89"
_BGP_EXAMPLE = "{as: 64512, neighbours: [{address: 192.0.2.254, as: 64496}]}"
_NEIGHBOUR_EXAMPLE = "- {address: 192.0.2.254, as: 64496}"
_FRR_EXAMPLE = "{include: /etc/appliance/frr.conf, links: eth0}"


def _parse_as(text: str) -> int:
    """Parses an AS number, which may also be in the dotted form of RFC 5396."""
    if (dotted := re.fullmatch(r"(\d{1,5})\.(\d{1,5})", text, re.ASCII)) and int(dotted[2]) < 2**16:
        text = str(int(dotted[1]) << 16 | int(dotted[2]))
    return values.parse_number(text.upper().removeprefix("AS"), "AS number", 1, 2**32 - 2)


def _parse_router_id(text: str) -> IPv4Address:
    if not isinstance(address := values.parse_address(text), IPv4Address):
        raise Refused(f"{text} cannot be a router ID", "write it like an IPv4 address")
    return address


_AS = kinds.scalar(_parse_as, {"type": ["integer", "number", "string"]})


@dataclass(frozen=True, slots=True)
class BgpNeighbour:
    link: str  # the link whose subnet has the neighbour's address
    address: IPAddress = key(
        kinds.ADDRESS, "A router in the subnet of a link. Routes of its address's family are exchanged.", required=True
    )
    number: int = key(_AS, "Its AS number.", name="as", required=True)
    uses_bfd: bool = key(kinds.SWITCH, "With on, its failure is noticed within a second.", name="bfd", default=False)


def _read_neighbours(reader: LinkReader, node: Node) -> tuple[BgpNeighbour, ...]:
    found: list[BgpNeighbour] = []
    for item in reader.document.items(node, "neighbours", _NEIGHBOUR_EXAMPLE):
        settings = reader.read(BgpNeighbour, item, "a neighbour", _NEIGHBOUR_EXAMPLE)
        if not settings.check_complete():
            continue
        address = settings.values["address"]
        holders = [each for each in reader.subnets.holding(address) if each.vrf is None]
        if any(address == each.address for each in found):
            settings.report("address", f"{address} is a neighbour already", "keep one of the two")
        elif reader.subnets.owner_in(None, address):
            settings.report("address", f"{address} is the gateway's own address", "use the router's")
        elif len(found) == MAX_BGP_NEIGHBOURS:
            settings.report("address", f"there can be only {MAX_BGP_NEIGHBOURS} neighbours", 'put the others in "frr:"')
        elif holders:
            found.append(settings.gave(BgpNeighbour(holders[0].link, **settings.values)))
        elif reader.are_subnets_complete:
            hint = 'use a router that shares a subnet with the gateway, or set it up in "frr:"'
            settings.report("address", f"{address} is not in a subnet of the default VRF", hint)
    return tuple(found)


@dataclass(frozen=True, slots=True)
class BgpConfig:
    number: int = key(_AS, "The gateway's AS number.", name="as", required=True)
    router_id: IPAddress = key(kinds.scalar(_parse_router_id), "By default the first IPv4 address of a link.")
    neighbours: tuple[BgpNeighbour, ...] = key(
        kinds.list_of(BgpNeighbour, _read_neighbours, may_be_blank=False), "The routers to speak with.", required=True
    )
    announce: tuple[str, ...] = key(
        ROUTED_LINKS, "The links whose subnets are announced while they are up. By default those on InfiniBand."
    )


def _read_bgp(reader: LinkReader, node: Node) -> BgpConfig | None:
    settings = reader.read(BgpConfig, node, "bgp", _BGP_EXAMPLE)
    if not settings.check_complete():
        return None
    own = (subnet.own.ip for subnet in reader.subnets if subnet.vrf is None and subnet.own.version == 4)
    routed = (link for link in reader.links.values() if not (link.bridge or link.vrf))
    settings.values.setdefault("announce", tuple(link.name for link in routed if isinstance(link, InfinibandConfig)))
    if settings.values.setdefault("router_id", next(own, None)):
        return BgpConfig(**settings.values)
    if reader.are_subnets_complete:
        reader.document.report(node, "no link has an IPv4 address to serve as the router ID", 'add "router_id:"')
    return None


class _Bgp(Section[BgpConfig | None]):
    def _neighbours(self, config: Config) -> tuple[BgpNeighbour, ...]:
        return bgp.neighbours if (bgp := self.of(config)) else ()

    def conflicts(self, config: Config) -> Iterator[Conflict]:
        for each in self._neighbours(config):
            if each.address in config.virtual_on(each.link):
                message = f"{each.address} is a virtual address of the gateway"
                yield Conflict(each, "address", message, "use the address of the next router")

    def other_hosts(self, config: Config) -> Iterable[OtherHosts]:
        return (OtherHosts(None, each.address, "a BGP neighbour") for each in self._neighbours(config))

    def openings(self, config: Config) -> Iterator[str]:
        for each in self._neighbours(config):
            family = "ip" if each.address.version == 4 else "ip6"
            for match in (_BGP, _BFD) if each.uses_bfd else (_BGP,):
                yield f'iifname "{each.link}" {family} saddr {each.address} {match} accept'


@dataclass(frozen=True, slots=True)
class FrrConfig:
    include: str = key(
        kinds.file_path("/etc/appliance/frr.conf"), "The full path of a file in FRR's own language.", required=True
    )
    links: tuple[str, ...] = key(
        ROUTED_LINKS, "The links and bridges on which BGP, BFD and OSPF are let in from any host.", default=()
    )
    outbound_only: tuple[IPAddress, ...] = ()  # the neighbours in that file to which only we may open a session


def _read_frr(reader: LinkReader, node: Node) -> FrrConfig | None:
    settings = reader.read(FrrConfig, node, "frr", _FRR_EXAMPLE)
    return FrrConfig(**settings.values) if settings.check_complete() else None


class _Frr(Section[FrrConfig | None]):
    def included_files(self, config: Config) -> Iterable[str]:
        return [frr.include] if (frr := self.of(config)) else []

    def with_included(self, config: Config, files: IncludedFiles) -> Config:
        if frr := self.of(config):
            with suppress(Refused):  # `status` reports a file that cannot be read.
                neighbours = outbound_only_neighbours(read_site_file(files, frr.include))
                return self.changed(config, replace(frr, outbound_only=neighbours))
        return config

    def openings(self, config: Config) -> Iterator[str]:
        if frr := self.of(config):
            for address in frr.outbound_only:
                yield f"ip6 saddr {address} {_BGP} counter reject with tcp reset"
            yield from (f'iifname "{name}" {match} accept' for name in frr.links for match in (_BGP, _BFD, _OSPF))


BGP = _Bgp(
    "bgp",
    kinds.mapping(BgpConfig, _read_bgp, may_be_blank=False),
    "Announces the gateway's subnets, and learns routes.",
    default=None,
)
FRR = _Frr(
    "frr",
    kinds.mapping(FrrConfig, _read_frr, may_be_blank=False),
    "A site's own config for FRR, beside or in place of bgp.",
    default=None,
)
SECTIONS = BGP, FRR

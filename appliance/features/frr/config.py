"""Declares and checks the config sections `bgp` and `frr`."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from ipaddress import IPv4Address

from appliance.config import kinds, values
from appliance.config.claims import Conflict, OtherHosts
from appliance.config.keys import Settings, key
from appliance.config.links import KNOWN_VRF, TWINNED_LINKS, LinkReader
from appliance.config.model import Config, InfinibandConfig, Section
from appliance.config.store import IncludedFiles
from appliance.config.subnets import Subnet
from appliance.config.syntax.nodes import Node
from appliance.core.addresses import IPAddress
from appliance.core.errors import Refused
from appliance.core.limits import MAX_ROUTES, MAX_VRFS
from appliance.features.frr.site_file import outbound_only_neighbours, read_site_file

MAX_BGP_NEIGHBOURS = 4 * MAX_VRFS  # Each tenant can have two routers in both families.
# All VRFs share the dataplane's routes, so a tenant's neighbours may offer only so many of each family. One tenant's
# limit leaves the others next hops and trie nodes too, even if its routes are long prefixes far apart.
USUAL_TENANT_ROUTES, MAX_ROUTES_OF_TENANT, MAX_ROUTES_OF_ALL_TENANTS = 100, 8192, MAX_ROUTES // 2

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
    vrf: str | None = key(KNOWN_VRF, "Its VRF, if the address is in a subnet of several.", default=None)
    max_routes: int | None = key(
        kinds.number("number of routes", 1, MAX_ROUTES),
        f"The most routes that it may offer. By default {USUAL_TENANT_ROUTES} in a VRF, and {MAX_ROUTES} outside.",
        default=None,
    )

    @property
    def route_limit(self) -> int:
        return self.max_routes or (USUAL_TENANT_ROUTES if self.vrf else MAX_ROUTES)


def _subnet_of(reader: LinkReader, settings: Settings) -> Subnet | None:
    """Returns the subnet that a neighbour is in. Without "vrf:", one of the default VRF comes before the others."""
    address, vrf = settings.values["address"], settings.values.get("vrf")
    holders = reader.subnets.within(vrf).holding(address)
    if holders := holders or ([] if "vrf" in settings.values else reader.subnets.holding(address)):
        first, *others = holders
        if not others:
            return first
        message = f"{address} is in a subnet of both {first.vrf} and {others[0].vrf}"
        settings.report("address", message, f'say which VRF, like "vrf: {first.vrf}"')
    elif reader.are_subnets_complete:
        where = f"the VRF {vrf or 'default'}" if "vrf" in settings.values else "any link"
        hint = 'use a router that shares a subnet with the gateway, or set it up in "frr:"'
        settings.report("address", f"{address} is not in a subnet of {where}", hint)
    return None


def _check_tenants_routes(settings: Settings, new: BgpNeighbour, offered: Counter[tuple[str | None, int]]) -> None:
    """Adds the neighbour's limit to `offered`, which counts by VRF and IP version. None there is all tenants."""
    version = new.address.version
    for vrf, most in (new.vrf, MAX_ROUTES_OF_TENANT), (None, MAX_ROUTES_OF_ALL_TENANTS):
        offered[vrf, version] += new.route_limit
        if offered[vrf, version] - new.route_limit <= most < offered[vrf, version] and settings.is_valid:
            whose = f"the VRF {vrf}" if vrf else "all tenants"
            message = f"the neighbours of {whose} may offer only {most} IPv{version} routes together"
            settings.report("max_routes" if new.max_routes else "address", message, 'give them a lower "max_routes:"')


def _read_neighbours(reader: LinkReader, node: Node) -> tuple[BgpNeighbour, ...]:
    found: dict[tuple[str | None, IPAddress], BgpNeighbour] = {}
    offered: Counter[tuple[str | None, int]] = Counter()
    for item in reader.document.items(node, "neighbours", _NEIGHBOUR_EXAMPLE):
        settings = reader.read(BgpNeighbour, item, "a neighbour", _NEIGHBOUR_EXAMPLE)
        if not settings.check_complete() or not (subnet := _subnet_of(reader, settings)):
            continue
        new = BgpNeighbour(subnet.link, **settings.values | {"vrf": subnet.vrf})
        if (new.vrf, new.address) in found:
            settings.report("address", f"{new.address} is a neighbour already", "keep one of the two")
        elif reader.subnets.owner_in(new.vrf, new.address):
            settings.report("address", f"{new.address} is the gateway's own address", "use the router's")
        elif len(found) == MAX_BGP_NEIGHBOURS:
            settings.report("address", f"there can be only {MAX_BGP_NEIGHBOURS} neighbours", 'put the others in "frr:"')
        else:
            found[new.vrf, new.address] = settings.gave(new)
            if new.vrf:
                _check_tenants_routes(settings, new, offered)
    return tuple(found.values())


@dataclass(frozen=True, slots=True)
class BgpConfig:
    number: int = key(_AS, "The gateway's AS number.", name="as", required=True)
    router_id: IPAddress | None = key(
        kinds.scalar(_parse_router_id), "By default the first IPv4 address of a link in each VRF."
    )
    neighbours: tuple[BgpNeighbour, ...] = key(
        kinds.list_of(BgpNeighbour, _read_neighbours, may_be_blank=False), "The routers to speak with.", required=True
    )
    announce: tuple[str, ...] = key(
        TWINNED_LINKS, "The links whose subnets are announced while they are up. By default those on InfiniBand."
    )
    announce_pools: tuple[str, ...] = key(
        TWINNED_LINKS, "The links whose NAT pools are announced while the gateway answers for them.", default=()
    )
    own_ids: tuple[tuple[str, IPAddress], ...] = ()  # the VRFs that have a router ID of their own, each with that ID


def _read_bgp(reader: LinkReader, node: Node) -> BgpConfig | None:
    settings = reader.read(BgpConfig, node, "bgp", _BGP_EXAMPLE)
    if not settings.check_complete():
        return None
    vrfs = dict.fromkeys(each.vrf for each in settings.values["neighbours"])
    for name in ("announce", "announce_pools") if reader.are_subnets_complete else ():
        for link in (link for link in map(reader.twinned, settings.values.get(name, ())) if link.vrf not in vrfs):
            message = f"{link.name} is in the VRF {link.vrf or 'default'}, which has no neighbour"
            settings.report(name, message, "a link is announced only in its own VRF, so add a neighbour there")
    routed = (link for link in reader.links.values() if not link.bridge and link.vrf in vrfs)
    settings.values.setdefault("announce", tuple(link.name for link in routed if isinstance(link, InfinibandConfig)))
    if "router_id" in settings.values:
        return BgpConfig(**settings.values)
    # No VRF takes its ID from another tenant, because its sessions would restart when that tenant is removed.
    first = {each.vrf: each.own.ip for each in reversed([*reader.subnets]) if each.own.version == 4}
    if None in first or first.keys() >= vrfs.keys():
        own_ids = tuple((vrf, first[vrf]) for vrf in vrfs if vrf and vrf in first)
        return BgpConfig(router_id=first.get(None), own_ids=own_ids, **settings.values)
    if reader.are_subnets_complete:
        where = next((f" of the VRF {vrf}" for vrf in vrfs if vrf and vrf not in first), "")
        message = f"no link{where} has an IPv4 address to serve as the router ID"
        reader.document.report(node, message, 'add "router_id:"')
    return None


class _Bgp(Section[BgpConfig | None]):
    def _neighbours(self, config: Config) -> tuple[BgpNeighbour, ...]:
        return bgp.neighbours if (bgp := self.of(config)) else ()

    def conflicts(self, config: Config) -> Iterator[Conflict]:
        virtual = {(each.link, each.address) for group in config.virtual_groups for each in group.addresses}
        for each in self._neighbours(config):
            if (each.link, each.address) in virtual:
                message = f"{each.address} is a virtual address of the gateway"
                yield Conflict(each, "address", message, "use the address of the next router")

    def warnings(self, config: Config) -> Iterator[str]:
        pooled = {pool.link for pool in config.pools}
        for name in bgp.announce_pools if (bgp := self.of(config)) else ():
            if name not in pooled:
                yield f'bgp: {name} has no NAT pool to announce; remove it from "announce_pools:"'

    def other_hosts(self, config: Config) -> Iterable[OtherHosts]:
        return (OtherHosts(each.vrf, each.address, "a BGP neighbour") for each in self._neighbours(config))

    def openings(self, config: Config) -> Iterator[str]:
        for each in self._neighbours(config):
            family = "ip" if each.address.version == 4 else "ip6"
            for match in (_BGP, _BFD) if each.uses_bfd else (_BGP,):
                yield f"{config.arriving_by(each.link)} {family} saddr {each.address} {match} accept"


@dataclass(frozen=True, slots=True)
class FrrConfig:
    include: str = key(
        kinds.file_path("/etc/appliance/frr.conf"), "The full path of a file in FRR's own language.", required=True
    )
    links: tuple[str, ...] = key(
        TWINNED_LINKS, "The links and bridges on which BGP, BFD and OSPF are let in from any host.", default=()
    )
    # These are the neighbours in that file to which only we may open a session, each after its VRF.
    outbound_only: tuple[tuple[str | None, IPAddress], ...] = ()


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
            for vrf, address in frr.outbound_only:
                # The file is the site's text, so a name from it goes into a rule only if it is that of a VRF.
                if vrf is None or config.links_in(vrf):
                    where = f'iifname "{vrf}"' if vrf else 'meta iifkind != "vrf"'
                    yield f"{where} ip6 saddr {address} {_BGP} counter reject with tcp reset"
            for name in frr.links:
                yield from (f"{config.arriving_by(name)} {match} accept" for match in (_BGP, _BFD, _OSPF))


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

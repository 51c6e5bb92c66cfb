"""Reads the sections that define links and bridges, and lets the later sections look them up."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property
from typing import TypeVar

from appliance.config import kinds, values
from appliance.config.keys import Kind, Reader, Settings
from appliance.config.model import (
    BridgeConfig,
    EthernetConfig,
    InfinibandConfig,
    LinkConfig,
)
from appliance.config.mtu_and_mode import Fault, address_faults, link_faults
from appliance.config.scalars import Driver, EthernetPort, InfinibandBond, InfinibandPort, NamedPort
from appliance.config.subnets import Subnet, Subnets
from appliance.config.syntax.document import Document
from appliance.config.syntax.nodes import MappingNode, Node, ScalarNode, SequenceNode, is_empty, items_of
from appliance.core.addresses import IPAddress, IPInterface
from appliance.core.errors import suggestion
from appliance.core.limits import MAX_LINKS, MAX_MEMBERS, MAX_PORTS, MAX_VRFS

T = TypeVar("T")

# A bridge sets these keys for all its members, so a member may not set them.
_TWIN_KEYS = ("addresses", "vrf", "reverse_path")


def _is_dhcp(node: Node) -> bool:
    return isinstance(node, ScalarNode) and node.value.strip().lower() == "dhcp"


class LinkReader(Reader):
    """The reader that is passed to every section. It reads the links first, so that a section can refer to them."""

    def __init__(self, document: Document, checks_mtus: bool = True) -> None:
        super().__init__(document)
        self._checks_mtus = checks_mtus
        self.links: dict[str, LinkConfig] = {}
        self.bridges: dict[str, BridgeConfig] = {}
        self.subnets = Subnets()
        # The section that defines virtual addresses adds each of them here by its VRF, with the name of its link.
        self.virtual: dict[tuple[str | None, IPAddress], str] = {}
        # This turns false when a link has a mistake that may have lost one of its subnets. An address that is in no
        # subnet is then not reported, since it may be correct.
        self.are_subnets_complete = True
        self._settings: dict[str, Settings] = {}
        self._subnets_of: dict[tuple[str, int, bool], Subnets] = {}
        # These hold the first link that names each port, each VLAN of a port, and each partition of a port.
        self._on_port: dict[EthernetPort, EthernetConfig] = {}
        self._on_vlan: dict[tuple[EthernetPort, int | None], EthernetConfig] = {}
        self._in_partition: dict[tuple[InfinibandPort | None, int | None], str] = {}

    def read_links(self, top: Settings) -> None:
        sections = (("ethernet", self._ethernet), ("infiniband", self._infiniband), ("bridges", self._bridge))
        for kind, read in sections:
            example = "NAME: {links: [...], " if kind == "bridges" else "NAME: {port: ..., "
            for key, node in self.document.entries(top.nodes.get(kind), kind, example + "addresses: [...]}"):
                self._check_name(key)
                read(key, node)
        vrfs: set[str] = set()
        for settings in self._settings.values():
            if (name := settings.values.get("vrf")) and name not in vrfs:
                vrfs.add(name)
                if len(vrfs) == MAX_VRFS + 1:
                    settings.report("vrf", f"there can be only {MAX_VRFS} VRFs", "use a second gateway")
            if (vrf := settings.nodes.get("vrf")) and isinstance(vrf, ScalarNode) and vrf.value in self._settings:
                settings.report("vrf", f"there is already a link called {vrf.value}", "give the VRF another name")

    def find(self, node: Node) -> LinkConfig | BridgeConfig | None:
        """Returns the link or bridge that the node names. If there is none, it reports a mistake."""
        name = self.document.value(node, str)
        found = self.links.get(name or "") or self.bridges.get(name or "")
        if name is not None and found is None:
            hint = suggestion(name, self._settings) if self._settings else "define it under ethernet or infiniband"
            self.document.report(node, f"there is no link called {name}", hint)
        return found

    @cached_property
    def vrfs(self) -> set[str]:
        """The names of all VRFs other than the default one."""
        every: list[LinkConfig | BridgeConfig] = [*self.links.values(), *self.bridges.values()]
        return {each.vrf for each in every if each.vrf}

    def find_twinned(self, node: Node) -> LinkConfig | BridgeConfig | None:
        """Works like `find`, but reports a mistake for a bridge's member, which has no twin."""
        link = self.find(node)
        if link and not isinstance(link, BridgeConfig) and link.bridge:
            self.document.report(node, f"{link.name} is a member of {link.bridge}", f"write {link.bridge}")
            return None
        return link

    def twinned(self, name: str) -> LinkConfig | BridgeConfig:
        return self.links.get(name) or self.bridges[name]

    def members(self, name: str) -> list[LinkConfig]:
        """Returns the members of the bridge with that name. For a link, it returns just that link."""
        return [self.links[each] for each in (self.bridges[name].links if name in self.bridges else [name])]

    def subnets_of(self, link: LinkConfig | BridgeConfig, version: int, with_link_local: bool = True) -> Subnets:
        if (key := (link.name, version, with_link_local)) not in self._subnets_of:
            own = (each for each in link.addresses if each.version == version)
            wanted = (each for each in own if with_link_local or not each.is_link_local)
            self._subnets_of[key] = Subnets(Subnet(each, link.name, link.vrf) for each in wanted)
        return self._subnets_of[key]

    def _report_mtus(self, settings: Settings, faults: Iterable[Fault]) -> None:
        if self._checks_mtus:
            settings.report_all(faults)

    def _check_name(self, key: Node) -> None:
        self.document.value(key, values.parse_link_name)
        if key.value in self._settings:
            self.document.report(key, f"there is already a link called {key.value}", "give each link its own name")
        elif len(self._settings) == MAX_LINKS:
            self.document.report(key, f"there can be only {MAX_LINKS} links and bridges", "use a second gateway")

    def _read_link(self, record: type, name: str, node: Node, example: str) -> Settings:
        settings = self._settings[name] = self.read(record, node, name, example)
        settings.gave(name)
        return settings

    def _ports(self, settings: Settings, parse: Callable[[str], T]) -> tuple[T, ...]:
        ports: dict[T, None] = {}
        for item in self.document.one_or_more(node := settings.nodes.get("port"), "port", '"0000:03:00.0"'):
            if (port := self.document.value(item, parse)) in ports:
                self.document.report(item, f"port {port} is named twice", "name each port once")
            elif port is not None:
                ports[port] = None
        if isinstance(node, SequenceNode) and not 1 <= len(node.value) <= MAX_PORTS:
            settings.report("port", f"a link can have from 1 to {MAX_PORTS} ports", f"list from 1 to {MAX_PORTS}")
        return tuple(ports)

    def _ethernet(self, key: Node, node: Node) -> None:
        name = key.value
        settings = self._read_link(EthernetConfig, name, node, 'port: "0000:03:00.0"')
        ports = self._ports(settings, values.parse_ethernet_port)
        is_lease = [*map(_is_dhcp, items_of(settings.nodes.get("addresses")))]
        link = EthernetConfig(
            name,
            port=ports[0] if ports else NamedPort(""),
            more_ports=ports[1:],
            addresses=self._addresses(name, settings, may_use_dhcp=True),
            uses_dhcp=any(is_lease),
            lease_place=is_lease.index(True) if any(is_lease) else 0,
            **settings.values,
        )
        if settings.lacks("port") and (is_empty(node) or isinstance(node, MappingNode)):
            self.document.report(key, f"{name} has no port", 'add "port:" with a PCI address, MAC or kernel name')
        if link.bond and ports and len(items_of(settings.nodes["port"])) == 1:
            settings.report("bond", f"{name} has only one port", f'list two, like port: ["{link.port}", ...]')
        if len(ports) > 1 and settings.lacks("bond"):
            settings.report("port", f"{name} has several ports", 'add "bond: lacp" or "bond: active-backup"')
        if len(ports) > 1 and link.driver is Driver.AF_PACKET:
            settings.report("driver", "a bond cannot run through AF_PACKET", 'remove "driver:"')
        if ports and (link.vlan or settings.lacks("vlan")):
            self._check_shared_ports(link, settings)
        for port in link.ports:
            self._on_port.setdefault(port, link)
        self._on_vlan.setdefault((link.port, link.vlan), link)
        self.links[name] = link
        self._report_mtus(settings, link_faults(link))

    def _check_shared_ports(self, link: EthernetConfig, settings: Settings) -> None:
        rivals = *map(self._on_port.get, link.ports), self._on_vlan.get((link.port, link.vlan))
        for other in {each.name: each for each in rivals if each}.values():
            if {*other.ports} & {*link.ports} and (other.ports, other.bond) != (link.ports, link.bond):
                message = f"{other.name} uses one of these ports, but not in the same bond"
                settings.report("port", message, 'give both the same "port:" and "bond:"')
            elif (other.port, other.vlan) == (link.port, link.vlan):
                used = f"VLAN {link.vlan} on port {link.port}" if link.vlan else f"port {link.port}"
                settings.report("port", f"{other.name} already uses {used}", 'give each link its own port or "vlan:"')
            elif other.port == link.port and other.driver != link.driver:
                message = f"{other.name} uses port {link.port} with the driver {other.driver}"
                settings.report("port", message, 'give all links of a port the same "driver:"')
            elif other.port == link.port and other.pause != link.pause and self._are_pauses_known(other, link):
                message = f'{other.name} uses port {link.port} with "pause: {other.pause}"'
                settings.report("port", message, 'give all links of a port the same "pause:"')

    def _are_pauses_known(self, *links: EthernetConfig) -> bool:
        return all(each.lacks("pause") or "pause" in each.values for each in (self._settings[x.name] for x in links))

    def _infiniband(self, key: Node, node: Node) -> None:
        name = key.value
        settings = self._read_link(InfinibandConfig, name, node, "addresses: [198.51.100.1/24]")
        faults = self.document.faults
        ports = self._ports(settings, values.parse_infiniband_port)
        is_place_known = self.document.faults == faults and (settings.lacks("pkey") or "pkey" in settings.values)
        link = InfinibandConfig(
            name,
            port=ports[0] if ports else None,
            more_ports=ports[1:],
            addresses=self._addresses(name, settings),
            **settings.values,
        )
        if link.bond is InfinibandBond.BALANCE and is_place_known and len(ports) < 2:
            hint = "list from two to eight, like port: [mlx5_0/1, mlx5_1/1]"
            settings.report("bond", f"{name} has only one port", hint)
        holders = [self._in_partition.setdefault((port, link.pkey), name) for port in ports or [None]]
        for other in dict.fromkeys(holders) if is_place_known and not settings.has_faulty_key else ():
            if other != name:
                message = f"{name} has the same port and partition as {other}"
                self.document.report(key, message, 'give it another "port:" or "pkey:"')
        self.links[name] = link
        self._report_mtus(settings, link_faults(link))

    def _bridge(self, key: Node, node: Node) -> None:
        name = key.value
        settings = self._read_link(BridgeConfig, name, node, "links: [eth0, ib0]")
        named = self.document.one_or_more(settings.nodes.get("links"), "links", "[eth0, ib0]")
        members = [member for item in named if (member := self._add_member(item, name))]
        names = tuple(each.name for each in members)
        bridge = BridgeConfig(name, names, self._addresses(name, settings), **settings.values)
        if settings.is_valid:
            if len(members) < 2:
                self.document.report(
                    key, f"{name} has fewer than two links", 'name two or more under "links:", like [eth0, ib0]'
                )
            if len(members) > MAX_MEMBERS:
                settings.report("links", f"a bridge can have only {MAX_MEMBERS} links", "route between the others")
            if not bridge.addresses:
                hint = 'add "addresses:" with a free address of its subnet, from which the gateway asks for hosts'
                self.document.report(key, f"{name} has no address", hint)
        for member in members:
            self._report_mtus(self._settings[member.name], address_faults(member, bridge.addresses, name))
            self.links[member.name] = replace(member, vrf=bridge.vrf, reverse_path=bridge.reverse_path)
        self.bridges[name] = bridge

    def _add_member(self, node: Node, bridge: str) -> LinkConfig | None:
        link = None if node.value == bridge else self.find(node)
        if node.value == bridge or isinstance(link, BridgeConfig):
            self.document.report(node, f"{node.value} is a bridge itself", "name Ethernet and InfiniBand links")
        elif link and link.bridge:
            self.document.report(node, f"{link.name} is already in {link.bridge}", "name each link once")
        elif link:
            for key in (key for key in _TWIN_KEYS if key in self._settings[link.name].nodes):
                message = f"{link.name} is a member of {bridge}, so it has no {key} of its own"
                self._settings[link.name].report(key, message, f'move "{key}:" to {bridge}')
            if link.addresses:
                self.subnets = Subnets(subnet for subnet in self.subnets if subnet.link != link.name)
            self.links[link.name] = replace(link, bridge=bridge)
            return self.links[link.name]
        return None

    def _addresses(self, name: str, settings: Settings, may_use_dhcp: bool = False) -> tuple[IPInterface, ...]:
        faults, vrf, addresses = self.document.faults, settings.values.get("vrf"), []
        for item in self.document.one_or_more(settings.nodes.get("addresses"), "addresses", "[192.0.2.1/24]"):
            if _is_dhcp(item):
                if not may_use_dhcp:
                    self.document.report(item, "only an Ethernet link can use DHCP", f"give {name} a fixed address")
            elif address := self.document.value(item, values.parse_link_ip):
                self._add_subnet(item, Subnet(address, name, vrf))
                addresses.append(address)
        if self.document.faults > faults or not (settings.lacks("vrf") or "vrf" in settings.values):
            self.are_subnets_complete = False
        self.are_subnets_complete &= not settings.has_faulty_key
        return tuple(addresses)

    def _add_subnet(self, node: Node, new: Subnet) -> None:
        def may_clash(other: Subnet) -> bool:
            return other.link == new.link or not new.own.is_link_local

        near = self.subnets.within(new.vrf)
        owners = [other.link for other in near.owners(new.own) if may_clash(other)]
        for link in owners:
            self.document.report(node, f"{link} already has {new.own.ip}", "keep one of the two")
        for other in near.equal_to(new.own.network):
            if other.link != new.link and other.link not in owners and may_clash(other):
                hint = 'give each link its own subnet, or join the two under "bridges:"'
                self.document.report(node, f"{other.link} is already in {other.own.network}", hint)
        self.subnets.add(new)


def _read_twinned_link(reader: LinkReader, node: Node, _: str) -> str | None:
    link = reader.find_twinned(node)
    return link.name if link else None


def read_vrf(reader: LinkReader, node: Node, _: str) -> str | None:
    vrf = reader.document.value(node, values.parse_vrf)
    if vrf and vrf not in reader.vrfs and reader.are_subnets_complete:
        hint = suggestion(vrf, reader.vrfs) if reader.vrfs else f'give a link "vrf: {vrf}"'
        reader.document.report(node, f"no link is in the VRF {vrf}", hint)
    return vrf


# This is the kind for a key that names the VRF of some link. Its value is None for the default VRF.
KNOWN_VRF = Kind(kinds.NAME, read_vrf)
# These are the kinds for keys that name links or bridges with a twin, in any VRF.
TWINNED_LINK = Kind(kinds.NAME, _read_twinned_link)
TWINNED_LINKS = kinds.one_or_more(TWINNED_LINK, "[eth0]")

"""Reads the sections that define links and bridges, and answers what later sections ask about them."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from appliance.addresses import IPAddress, IPInterface
from appliance.config import values
from appliance.config.document import Document, Fields, InvalidConfig
from appliance.config.model import (
    DEFAULT_ETHERNET_MTU,
    MAX_LINKS,
    MAX_PORTS,
    MAX_VLAN,
    Bond,
    BridgeConfig,
    Driver,
    EthernetConfig,
    InfinibandConfig,
    LinkConfig,
    Mode,
    NamedPort,
    ReversePath,
)
from appliance.config.mtu_and_mode import address_faults, link_faults
from appliance.config.nodes import MappingNode, Node, ScalarNode, SequenceNode, is_empty
from appliance.config.subnets import Subnet, Subnets
from appliance.errors import Refused, suggestion

T = TypeVar("T")

# What a bridge sets for its members.
_TWIN_KEYS = ("addresses", "vrf", "reverse_path")
# Each link is compared with all before it, so a file with far too many is not read to its end.
_MOST_READ = 4 * MAX_LINKS


def parse_vrf(text: str) -> str | None:
    """None stands for the default."""
    try:
        return None if text == "default" else values.parse_link_name(text)
    except Refused as refusal:
        raise Refused(refusal.message.replace("a link", "a VRF"), refusal.hint) from None


def _parse_reverse_path(text: str) -> ReversePath:
    return values.parse_choice(text, ReversePath, "a way to check sources")


def _is_dhcp(node: Node) -> bool:
    return isinstance(node, ScalarNode) and node.value.strip().lower() == "dhcp"


def _parse_driver(text: str) -> Driver:
    return values.parse_choice(text, Driver, "a driver")


def _parse_bond(text: str) -> Bond:
    word = text.lower().replace("_", "-")
    return Bond.LACP if word == "802.3ad" else values.parse_choice(word, Bond, "a kind of bond")


class Links:
    def __init__(self, document: Document, top: Fields) -> None:
        self.links: dict[str, LinkConfig] = {}
        self.bridges: dict[str, BridgeConfig] = {}
        self.subnets = Subnets()
        self.virtual: dict[IPAddress, str] = {}  # with their links, once `redundancy` has been read
        self.are_subnets_complete = True
        self._document = document
        self._fields: dict[str, Fields] = {}
        self._subnets_of: dict[tuple[str, int, bool], Subnets] = {}
        sections = (("ethernet", self._ethernet), ("infiniband", self._infiniband), ("bridges", self._bridge))
        for kind, read in sections:
            example = "NAME: {links: [...], " if kind == "bridges" else "NAME: {port: ..., "
            for key, node in document.entries(top.nodes.get(kind), kind, example + "addresses: [...]}"):
                self._check_name(key)
                read(key, node)
        for fields in self._fields.values():
            if (vrf := fields.nodes.get("vrf")) and isinstance(vrf, ScalarNode) and vrf.value in self._fields:
                fields.note("vrf", f"there is already a link called {vrf.value}", "give the VRF another name")

    def find(self, node: Node) -> LinkConfig | BridgeConfig | None:
        """What the node names."""
        name = self._document.value(node, str)
        found = self.links.get(name or "") or self.bridges.get(name or "")
        if name is not None and found is None:
            hint = suggestion(name, self._fields) if self._fields else "define it under ethernet or infiniband"
            self._document.note(node, f"there is no link called {name}", hint)
        return found

    @property
    def all_routed(self) -> list[str]:
        """The names of what has a twin in the default VRF."""
        twinned: list[LinkConfig | BridgeConfig] = [*self.bridges.values()]
        twinned += (link for link in self.links.values() if link.bridge is None)
        return [each.name for each in twinned if each.vrf is None]

    def find_routed(self, node: Node) -> LinkConfig | BridgeConfig | None:
        """What the node names, if that is one of those."""
        link = self.find(node)
        if link and not isinstance(link, BridgeConfig) and link.bridge:
            self._document.note(node, f"{link.name} is a member of {link.bridge}", f"write {link.bridge}")
        elif link and link.vrf:
            self._document.note(node, f"{link.name} is in the VRF {link.vrf}", "name a link of the default VRF")
        else:
            return link
        return None

    def routed_names(self, fields: Fields, key: str) -> tuple[str, ...]:
        found = map(self.find_routed, self.one_or_more(fields.nodes.get(key), key, "[eth0]"))
        return tuple(dict.fromkeys(link.name for link in found if link))

    def each(self, fields: Fields, key: str, parse: Callable[[str], T], example: str) -> tuple[T, ...]:
        """A setting's one value or several, each once."""
        found = (self._document.value(item, parse) for item in self.one_or_more(fields.nodes.get(key), key, example))
        return tuple(dict.fromkeys(value for value in found if value is not None))

    def members(self, name: str) -> list[LinkConfig]:
        """A bridge's members, or else the link itself."""
        return [self.links[each] for each in (self.bridges[name].links if name in self.bridges else [name])]

    def subnets_of(self, link: LinkConfig | BridgeConfig, version: int, with_link_local: bool = True) -> Subnets:
        if (key := (link.name, version, with_link_local)) not in self._subnets_of:
            own = (each for each in link.addresses if each.version == version)
            wanted = (each for each in own if with_link_local or not each.is_link_local)
            self._subnets_of[key] = Subnets(Subnet(each, link.name, link.vrf) for each in wanted)
        return self._subnets_of[key]

    def one_or_more(self, node: Node | None, what: str, example: str) -> list[Node]:
        return [node] if isinstance(node, ScalarNode) else self._document.items(node, what, example)

    def _check_name(self, key: Node) -> None:
        self._document.value(key, values.parse_link_name)
        if key.value in self._fields:
            self._document.note(key, f"there is already a link called {key.value}", "give each link its own name")
        elif len(self._fields) == MAX_LINKS:
            self._document.note(key, f"there can be only {MAX_LINKS} links and bridges", "use a second gateway")
        elif len(self._fields) == _MOST_READ:
            raise InvalidConfig(self._document.mistakes)

    def _open(self, name: str, node: Node, own_keys: tuple[str, ...], example: str) -> Fields:
        fields = self._fields[name] = self._document.fields(node, name, (*own_keys, *_TWIN_KEYS), example)
        fields.gave(name)
        return fields

    def _ports(self, fields: Fields, parse: Callable[[str], T]) -> tuple[T, ...]:
        ports: dict[T, None] = {}
        for item in self.one_or_more(node := fields.nodes.get("port"), "port", '"0000:03:00.0"'):
            if (port := self._document.value(item, parse)) in ports:
                self._document.note(item, f"port {port} is named twice", "name each port once")
            elif port is not None:
                ports[port] = None
        if isinstance(node, SequenceNode) and not 1 <= len(node.value) <= MAX_PORTS:
            fields.note("port", f"a link can have from 1 to {MAX_PORTS} ports", "name that many")
        return tuple(ports)

    def _ethernet(self, key: Node, node: Node) -> None:
        name = key.value
        fields = self._open(name, node, ("port", "vlan", "mtu", "driver", "bond"), 'port: "0000:03:00.0"')
        ports = self._ports(fields, values.parse_ethernet_port)
        port, bond = next(iter(ports), None), fields.get("bond", _parse_bond)
        vlan = fields.get("vlan", lambda text: values.parse_number(text, "VLAN", 1, MAX_VLAN))
        mtu = fields.get("mtu", values.parse_mtu)
        driver = fields.get("driver", _parse_driver) or Driver.AUTO
        addresses, vrf, reverse_path = self._twin_settings(name, fields, may_use_dhcp=True)
        given = fields.nodes.get("addresses")
        is_lease = [*map(_is_dhcp, given.value if isinstance(given, SequenceNode) else [given] if given else [])]
        uses_dhcp = any(is_lease)

        if uses_dhcp and vrf:
            fields.note(
                "addresses", f"{name} is in the VRF {vrf}, where DHCP is not available", "give it a fixed address"
            )
        if fields.lacks("port") and (is_empty(node) or isinstance(node, MappingNode)):
            self._document.note(key, f"{name} has no port", 'add "port:" with a PCI address, MAC or kernel name')
        if bond and port and len(self.one_or_more(fields.nodes["port"], "port", "")) == 1:
            fields.note("bond", f"{name} has only one port", f'list two, like port: ["{port}", ...]')
        if len(ports) > 1 and fields.lacks("bond"):
            fields.note("port", f"{name} has several ports", 'add "bond: lacp" or "bond: active-backup"')
        if len(ports) > 1 and driver is Driver.AF_PACKET:
            fields.note("driver", "a bond cannot run through AF_PACKET", 'remove "driver:"')
        for other in self.links.values() if vlan or fields.lacks("vlan") else ():
            if (
                isinstance(other, EthernetConfig)
                and {*other.ports} & {*ports}
                and (other.ports, other.bond) != (ports, bond)
            ):
                fields.note(
                    "port",
                    f"{other.name} uses one of these ports in another way",
                    'give both the same "port:" and "bond:"',
                )
            elif port and isinstance(other, EthernetConfig) and (other.port, other.vlan) == (port, vlan):
                used = f"VLAN {vlan} on port {port}" if vlan else f"port {port}"
                fields.note("port", f"{other.name} already uses {used}", 'give each link its own port or "vlan:"')
            elif port and isinstance(other, EthernetConfig) and other.port == port and other.driver != driver:
                message = f"{other.name} uses port {port} with the driver {other.driver}"
                fields.note("port", message, 'give all links of a port the same "driver:"')
        self.links[name] = EthernetConfig(
            name,
            port or NamedPort(""),
            mtu or DEFAULT_ETHERNET_MTU,
            addresses,
            vlan,
            vrf,
            reverse_path,
            driver=driver,
            uses_dhcp=uses_dhcp,
            more_ports=ports[1:],
            bond=bond,
            lease_place=is_lease.index(True) if uses_dhcp else 0,
        )
        fields.note_all(link_faults(self.links[name]))

    def _infiniband(self, key: Node, node: Node) -> None:
        name = key.value
        fields = self._open(name, node, ("port", "pkey", "mode", "mtu"), "addresses: [198.51.100.1/24]")
        earlier_mistakes = len(self._document.mistakes)
        ports = self._ports(fields, values.parse_infiniband_port)
        port = next(iter(ports), None)
        pkey = fields.get("pkey", values.parse_pkey)
        if len(self._document.mistakes) == earlier_mistakes and not fields.has_faulty_key:
            for other in self.links.values():
                if (
                    isinstance(other, InfinibandConfig)
                    and other.pkey == pkey
                    and {*(other.ports or [None])} & {*(ports or [None])}
                ):
                    message = f"{name} has the same port and partition as {other.name}"
                    self._document.note(key, message, 'give it another "port:" or "pkey:"')
        mode = fields.get("mode", values.parse_mode) or Mode.AUTO
        mtu = fields.get("mtu", values.parse_mtu)
        addresses, vrf, reverse_path = self._twin_settings(name, fields)
        self.links[name] = InfinibandConfig(
            name, port, pkey, mode, mtu, addresses, vrf, reverse_path, more_ports=ports[1:]
        )
        fields.note_all(link_faults(self.links[name]))

    def _bridge(self, key: Node, node: Node) -> None:
        name, earlier_mistakes = key.value, len(self._document.mistakes)
        fields = self._open(name, node, ("links",), "links: [eth0, ib0]")
        named = self.one_or_more(fields.nodes.get("links"), "links", "[eth0, ib0]")
        members = [member for item in named if (member := self._enlist(item, name))]
        addresses, vrf, reverse_path = self._twin_settings(name, fields)
        if len(self._document.mistakes) == earlier_mistakes:
            if len(members) < 2:
                self._document.note(key, f"{name} joins nothing", 'name two or more under "links:", like [eth0, ib0]')
            if not addresses:
                hint = 'add "addresses:" with a free address of its subnet, from which the gateway asks for hosts'
                self._document.note(key, f"{name} has no address", hint)
        for member in members:
            self._fields[member.name].note_all(address_faults(member, addresses, name))
            self.links[member.name] = replace(member, vrf=vrf, reverse_path=reverse_path)
        self.bridges[name] = BridgeConfig(name, tuple(each.name for each in members), addresses, vrf, reverse_path)

    def _enlist(self, node: Node, bridge: str) -> LinkConfig | None:
        link = None if node.value == bridge else self.find(node)
        if node.value == bridge or isinstance(link, BridgeConfig):
            self._document.note(node, f"{node.value} is a bridge itself", "name Ethernet and InfiniBand links")
        elif link and link.bridge:
            self._document.note(node, f"{link.name} is already in {link.bridge}", "name each link once")
        elif link:
            for key in (key for key in _TWIN_KEYS if key in self._fields[link.name].nodes):
                message = f"{link.name} is a member of {bridge}, so it has no {key} of its own"
                self._fields[link.name].note(key, message, f'move "{key}:" to {bridge}')
            if link.addresses:
                self.subnets = Subnets(subnet for subnet in self.subnets if subnet.link != link.name)
            self.links[link.name] = replace(link, bridge=bridge)
            return self.links[link.name]
        return None

    def _twin_settings(
        self, name: str, fields: Fields, may_use_dhcp: bool = False
    ) -> tuple[tuple[IPInterface, ...], str | None, ReversePath]:
        earlier_mistakes = len(self._document.mistakes)
        vrf = fields.get("vrf", parse_vrf)
        for item in self.one_or_more(fields.nodes.get("addresses"), "addresses", "[192.0.2.1/24]"):
            if _is_dhcp(item):
                if not may_use_dhcp:
                    self._document.note(item, "only an Ethernet link can use DHCP", f"give {name} a fixed address")
            elif address := self._document.value(item, values.parse_link_ip):
                self._add_subnet(item, Subnet(address, name, vrf))
        if fields.has_faulty_key or len(self._document.mistakes) > earlier_mistakes:
            self.are_subnets_complete = False
        addresses = tuple(subnet.own for subnet in self.subnets if subnet.link == name)
        return addresses, vrf, fields.get("reverse_path", _parse_reverse_path) or ReversePath.OFF

    def _add_subnet(self, node: Node, new: Subnet) -> None:
        def may_clash(other: Subnet) -> bool:
            return other.vrf == new.vrf and (other.link == new.link or not new.own.is_link_local)

        owners = [other.link for other in self.subnets.owners(new.own) if may_clash(other)]
        for link in owners:
            self._document.note(node, f"{link} already has {new.own.ip}", "keep one of the two")
        for other in self.subnets.equal_to(new.own.network):
            if other.link != new.link and other.link not in owners and may_clash(other):
                hint = 'give each link its own subnet, or join the two under "bridges:"'
                self._document.note(node, f"{other.link} is already in {other.own.network}", hint)
        self.subnets.add(new)

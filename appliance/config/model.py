"""The dataclasses that hold a config, and that declare the gateway's own keys.

A feature declares its keys in its own folder.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from ipaddress import ip_interface
from typing import Any, Generic, TypeVar

from appliance.config import kinds, rates, values
from appliance.config.claims import Account, Conflict, Listener, OtherHosts, Pool, Role, VirtualGroup
from appliance.config.keys import Key, Kind, Reader, key
from appliance.config.outline import Outline
from appliance.config.overlay import KeyPath
from appliance.config.rates import DscpMap, Rate
from appliance.config.scalars import (
    MIN_MTU,
    Bond,
    Driver,
    EthernetPort,
    InfinibandBond,
    InfinibandPort,
    Mode,
    Mss,
    Pause,
    ReversePath,
    RuleMatch,
    format_match,
)
from appliance.config.store import IncludedFiles
from appliance.config.syntax.nodes import Node, ScalarNode
from appliance.core.addresses import IPAddress, IPInterface, IPNetwork
from appliance.core.limits import MAX_CONNECTED_MTU, MAX_CONNECTIONS, MAX_ETHERNET_MTU, MAX_WORKERS

T = TypeVar("T")

FORMAT_VERSION = 1

DEFAULT_VRF = "default"
DEFAULT_ETHERNET_MTU = 1500
MAX_NEXT_HOPS = 8  # how many configured routes may have the same destination and metric
MIN_BUFFERS = 16384

_PORTS = Kind(kinds.one_or_list(kinds.HARDWARE))
_ETHERNET_MTU = kinds.scalar(
    lambda text: values.parse_mtu(text) or DEFAULT_ETHERNET_MTU,
    kinds.between(MIN_MTU, MAX_ETHERNET_MTU, "auto", also="9k"),
)


def _addresses_key(required: bool = False) -> Any:
    return key(
        Kind(kinds.one_or_list(kinds.TEXT), may_be_blank=True),
        "The gateway's IPv4 and IPv6 addresses there, with prefix lengths. On Ethernet, also dhcp.",
        default=(),
        required=required,
    )


def _vrf_key() -> Any:
    """Declares `vrf`. The value None stands for the default VRF, and a bridge's member gets the VRF of its bridge."""
    return key(kinds.VRF, "The routing table that it belongs to. By default, the main one.", default=None)


def _reverse_path_key() -> Any:
    return key(
        kinds.choice(ReversePath, "a setting of reverse_path"),
        "With strict, a packet is dropped unless the route to its source leads back here.",
        default=ReversePath.OFF,
    )


def _rate_key(what: str) -> Any:
    text = f"The most bits a second that are forwarded {what}, in each direction, like 10G or 500M."
    return key(rates.RATE, text, default=None, shown="off")


@dataclass(frozen=True, slots=True)
class EthernetConfig:
    name: str
    port: EthernetPort = key(
        _PORTS,
        "A PCI address (with /2 for a ConnectX-3's second port), a MAC, or the kernel's name. Several make a bond.",
        required=True,
    )
    mtu: int = key(_ETHERNET_MTU, f"{MIN_MTU} to {MAX_ETHERNET_MTU}.", default=DEFAULT_ETHERNET_MTU)
    addresses: tuple[IPInterface, ...] = _addresses_key()
    vlan: int | None = key(kinds.number("VLAN", 1, 4094), "The 802.1Q tag.", default=None, shown="untagged")
    vrf: str | None = _vrf_key()
    reverse_path: ReversePath = _reverse_path_key()
    bridge: str | None = None  # the bridge that the link is a member of
    driver: Driver = key(
        kinds.choice(Driver, "a driver"), "af_packet leaves the NIC with its kernel driver.", default=Driver.AUTO
    )
    uses_dhcp: bool = False
    more_ports: tuple[EthernetPort, ...] = ()  # the other ports of a bond
    bond: Bond | None = key(
        kinds.scalar(values.parse_bond, kinds.words(*Bond, also="802.3ad active_backup")),
        "With several ports: lacp or active-backup.",
        default=None,
    )
    lease_place: int = 0  # how many of the addresses come before the one from DHCP
    pause: Pause = key(
        kinds.scalar(values.parse_pause, {"anyOf": [kinds.words(*Pause, also="true yes"), {"const": True}]}),
        "Ethernet flow control: on, off, rx to only obey pause frames, or tx to only send them. auto leaves it alone.",
        default=Pause.AUTO,
    )
    rate: Rate | None = _rate_key("by this link")
    vlan_priorities: DscpMap = key(
        rates.by_dscp("VLAN priority", 7),
        "The priority in the VLAN tag for each DSCP, like {ef: 5, 26: 3}. Other packets have 0.",
        default=(),
    )

    @property
    def ports(self) -> tuple[EthernetPort, ...]:
        return self.port, *self.more_ports


@dataclass(frozen=True, slots=True)
class InfinibandConfig:
    name: str
    port: InfinibandPort | None = key(
        _PORTS,
        "The port's GUID, its PCI address, or device/port such as mlx5_0/1. Several make a bond.",
        default=None,
        shown="the only one",
    )
    # The stored P_Key always has the full-member bit set.
    pkey: int | None = key(
        kinds.scalar(values.parse_pkey, kinds.HARDWARE),
        "The partition, in hex. 0x7fff and 0xffff are the same.",
        default=None,
        shown="the port's first",
    )
    mode: Mode = key(
        kinds.MODE,
        "How the gateway sends to peers: connected, datagram, or auto, which connects when a packet needs it.",
        default=Mode.AUTO,
    )
    mtu: int | None = key(
        kinds.MTU,
        f"{MIN_MTU} to {MAX_CONNECTED_MTU}. auto is the highest, or in datagram mode the broadcast group's limit.",
        default=None,
        shown="auto",
    )
    addresses: tuple[IPInterface, ...] = _addresses_key()
    vrf: str | None = _vrf_key()
    reverse_path: ReversePath = _reverse_path_key()
    bridge: str | None = None  # the bridge that the link is a member of
    more_ports: tuple[InfinibandPort, ...] = ()  # the other ports of a bond
    bond: InfinibandBond = key(
        kinds.scalar(values.parse_infiniband_bond, kinds.words(*InfinibandBond, also="active_backup")),
        "With several ports: active-backup uses one at a time, and balance spreads the hosts over all of them.",
        default=InfinibandBond.ACTIVE_BACKUP,
    )
    rate: Rate | None = _rate_key("by this link")
    service_levels: DscpMap = key(
        rates.by_dscp("service level", 15),
        "The service level of unicast datagrams for each DSCP, like {ef: 1}. Other packets have that of their path.",
        default=(),
    )

    @property
    def ports(self) -> tuple[InfinibandPort, ...]:
        return (self.port, *self.more_ports) if self.port else ()


@dataclass(frozen=True, slots=True)
class BridgeConfig:
    name: str
    links: tuple[str, ...] = key(Kind(kinds.one_or_list(kinds.NAME)), "Its members, two or more.", required=True)
    addresses: tuple[IPInterface, ...] = _addresses_key(required=True)
    vrf: str | None = _vrf_key()
    reverse_path: ReversePath = _reverse_path_key()


LinkConfig = EthernetConfig | InfinibandConfig


@dataclass(frozen=True, slots=True)
class Rule:
    """An entry of `peers`. If it leaves a setting unset, a less specific rule may supply it."""

    match: RuleMatch = key(
        kinds.scalar(values.parse_rule_match, kinds.HARDWARE),
        "An IP address, a range, a prefix, a port GUID, or default for all that is reached by a default route.",
        required=True,
    )
    mode: Mode | None = key(kinds.MODE, "Overrides the link's mode for these InfiniBand hosts.", default=None)
    mtu: int | None = key(
        kinds.MTU, "An upper limit for those destinations, on any link and also behind a router.", default=None
    )
    mss: Mss | None = key(kinds.MSS, "Overrides the top-level mss for these hosts.", default=None)
    rate: Rate | None = _rate_key("for all these hosts together")
    # Here None stands for every VRF, so the default VRF goes by its name.
    vrf: str | None = key(
        kinds.scalar(lambda text: values.parse_vrf(text) or DEFAULT_VRF, kinds.NAME),
        "The only VRF in which the rule applies, which may be default. Without it, the rule applies in each.",
        default=None,
    )

    @property
    def title(self) -> str:
        return format_match(self.match) + (f" in the VRF {self.vrf}" if self.vrf else "")


@dataclass(frozen=True, slots=True)
class RouteConfig:
    to: IPNetwork = key(Kind(kinds.TEXT), "A prefix, or default.", required=True)
    link: str = key(Kind(kinds.NAME), "The outgoing link. It is needed if via is missing or link-local.")
    via: IPAddress | None = key(kinds.ADDRESS, "A router in the subnet of a link.", default=None)
    mtu: int | None = key(kinds.MTU, "An upper limit along this route.", default=None)
    metric: int = key(
        kinds.number("metric", 1, 2**32 - 1),
        "The route with the lowest metric is used. Routes with equal metrics share the traffic.",
        default=100,
    )
    # After reading, this is always the VRF of the route's link, even if the file did not give one.
    vrf: str | None = key(
        Kind(kinds.NAME), "The route's VRF. It is needed if via is in a subnet of several VRFs.", default=None
    )
    is_leased: bool = field(default=False, compare=False)  # A DHCP server gave it, so it is not in the file.


@dataclass(frozen=True, slots=True)
class ConnectionLimits:
    limit: int = key(
        kinds.number("limit", 1, MAX_CONNECTIONS), "The most connections that the gateway opens.", default=1024
    )
    idle_timeout: int = key(
        kinds.number("number of seconds", 1, 86400),
        "Seconds without a packet before a connection in auto mode closes.",
        default=120,
    )


def _read_cpus(reader: Reader, node: Node, name: str) -> tuple[int, ...]:
    if isinstance(node, ScalarNode) and node.value.lower() == "auto":
        return ()
    cpus: dict[int, None] = {}
    for item in reader.document.one_or_more(node, name, "[2-5, 8]"):
        for cpu in reader.document.value(item, values.parse_cpus) or ():
            if cpu in cpus:
                reader.document.report(item, f"CPU {cpu} is named twice", "name each CPU once")
                break
            cpus[cpu] = None
    return tuple(cpus)


@dataclass(frozen=True, slots=True)
class DataplaneConfig:
    workers: int | None = key(
        kinds.number_or_auto("number of workers", 1, MAX_WORKERS),
        "The threads that move packets.",
        default=None,
        shown="auto",
    )
    cpus: tuple[int, ...] = key(
        Kind(kinds.one_or_list(kinds.TEXT_OR_NUMBER), _read_cpus),
        "The workers' CPUs, as numbers and ranges.",
        default=(),
        shown="auto",
    )
    buffers: int | None = key(
        kinds.number_or_auto("number of buffers", MIN_BUFFERS, 2**22), "Packet buffers.", default=None, shown="auto"
    )


def _read_dataplane(reader: Reader, node: Node) -> DataplaneConfig:
    settings = reader.read(DataplaneConfig, node, "dataplane", "{workers: 2}")
    dataplane = DataplaneConfig(**settings.values)
    if len(dataplane.cpus) > MAX_WORKERS and not dataplane.workers:
        message = f"{len(dataplane.cpus)} CPUs are more than the {MAX_WORKERS} workers that there can be"
        settings.report("cpus", message, 'name fewer, or set "workers:"')
    return dataplane


@dataclass(frozen=True, slots=True)
class Member:
    """The gateway's place in a file with `gateways`."""

    name: str  # as the file has it
    partners: tuple[str, ...]  # the other names
    own_keys: frozenset[KeyPath]  # what stands under any of the names, and so is meant to differ


@dataclass(frozen=True, slots=True)
class Config:
    links: tuple[LinkConfig, ...] = ()
    rules: tuple[Rule, ...] = ()
    routes: tuple[RouteConfig, ...] = ()
    mss: Mss = key(
        kinds.MSS,
        "clamp lowers TCP's MSS to suit both ends, translate lets each keep its own, and off leaves TCP alone.",
        default=Mss.CLAMP,
    )
    connections: ConnectionLimits = key(
        kinds.plain_mapping(ConnectionLimits, "{limit: 1024}"), "Limits on connected mode.", default=ConnectionLimits()
    )
    dataplane: DataplaneConfig = key(
        kinds.mapping(DataplaneConfig, _read_dataplane),
        "The dataplane's size. By default it is worked out from the machine.",
        default=DataplaneConfig(),
    )
    bridges: tuple[BridgeConfig, ...] = ()
    # This holds the value of each feature's section. A section that has its default value is left out.
    sections: Mapping["Section[Any]", Any] = field(default_factory=dict, hash=False)
    member: Member | None = None
    partner_addresses: tuple[IPAddress, ...] = ()  # those that the other gateways in the file have on their links
    # The outline describes the text that this config was read from.
    outline: Outline | None = field(default=None, compare=False, repr=False)
    # These two index the links, so that a look-up stays quick with hundreds of them.
    _named: dict[str, LinkConfig | BridgeConfig] = field(init=False, compare=False, repr=False)
    _in_vrfs: dict[str | None, tuple[str, ...]] = field(init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        in_vrfs: dict[str | None, tuple[str, ...]] = {}
        for link in self.twinned:
            in_vrfs[link.vrf] = *in_vrfs.get(link.vrf, ()), link.name
        object.__setattr__(self, "_named", {each.name: each for each in self.links + self.bridges})
        object.__setattr__(self, "_in_vrfs", in_vrfs)

    @property
    def twinned(self) -> list[LinkConfig | BridgeConfig]:
        """Returns the links and bridges that have a twin, and so can have addresses. A bridge's members have none."""
        return [*(link for link in self.links if link.bridge is None), *self.bridges]

    @property
    def vrfs(self) -> set[str]:
        """Returns the names of all VRFs other than the default one."""
        return set(filter(None, self._in_vrfs))

    def link(self, name: str) -> LinkConfig | None:
        found = self._named.get(name)
        return None if isinstance(found, BridgeConfig) else found

    def twinned_link(self, name: str) -> LinkConfig | BridgeConfig:
        """Returns a link or bridge, which must exist."""
        return self._named[name]

    def vrf_of(self, name: str) -> str | None:
        """Returns the VRF of a link or bridge, which must exist. None stands for the default VRF."""
        return self._named[name].vrf

    def addresses_on(self, name: str) -> list[IPInterface]:
        """Returns the gateway's own addresses on a link or bridge."""
        return list(self._named[name].addresses) if name in self._named else []

    def links_in(self, vrf: str | None, but: tuple[str, ...] = ()) -> tuple[str, ...]:
        """Returns the names of the VRF's links and bridges that have a twin, except those in `but`."""
        return tuple(name for name in self._in_vrfs.get(vrf, ()) if name not in but)

    def arriving_by(self, name: str) -> str:
        """Returns the nftables match for the packets from a link, in the input and forward hooks.

        In a VRF, Linux gives the VRF's device as a packet's interface, and the twin as its "slave device".
        """
        return f'{"meta sdifname" if self.vrf_of(name) else "iifname"} "{name}"'

    def has(self, section: str) -> bool:
        """Returns whether a feature's section is in use. One feature can ask this without importing the other."""
        return any(each.name == section for each in self.sections)

    def without_sizes(self) -> "Config":
        """Returns the config without the links' MTUs, modes and rates, and without the rules.

        Code that depends on none of those compares these, so that it need not redo its work after set-mtu, set-mode
        and set-rate.
        """
        links = tuple(
            replace(link, mtu=DEFAULT_ETHERNET_MTU, rate=None)
            if isinstance(link, EthernetConfig)
            else replace(link, mtu=None, mode=Mode.AUTO, rate=None)
            for link in self.links
        )
        return replace(self, links=links, rules=(), outline=None)

    # The methods below collect what the features' sections need from the links and ports.

    @property
    def virtual_groups(self) -> list[VirtualGroup]:
        return [group for section in self.sections for group in section.virtual_groups(self)]

    @property
    def pools(self) -> list[Pool]:
        return [pool for section in self.sections for pool in section.pools(self)]

    @property
    def management_port(self) -> EthernetPort | None:
        return next(filter(None, (section.management_port(self) for section in self.sections)), None)

    @property
    def accounts(self) -> list[Account]:
        return [account for section in self.sections for account in section.accounts(self)]

    @property
    def admits_ssh(self) -> bool:
        return any(section.admits_ssh(self) for section in self.sections)

    @property
    def admits_root(self) -> bool:
        return all(section.admits_root(self) for section in self.sections)

    @property
    def admits_an_admin(self) -> bool:
        """Whether a named admin can log in, by ssh or at the console."""
        admins = (each for each in self.accounts if each.role is Role.ADMIN)
        return any(each.password_hash or (each.has_ssh and self.admits_ssh) for each in admins)

    @property
    def included_files(self) -> list[str]:
        return list(dict.fromkeys(file for section in self.sections for file in section.included_files(self)))

    def virtual_on(self, name: str) -> list[IPAddress]:
        return [address for group in self.virtual_groups for address in group.on(name)]

    def pool_on(self, name: str, pools: Iterable[Pool] | None = None) -> frozenset[IPInterface]:
        """Returns the addresses that a twin has only because they are in a pool. By default, all pools count."""
        own = {each.ip for each in self.addresses_on(name)}
        on_link = (pool for pool in (self.pools if pools is None else pools) if pool.link == name)
        addresses = {address for pool in on_link for address in pool.addresses}
        return frozenset(map(ip_interface, addresses - own - {*self.virtual_on(name)}))


class Section(Generic[T]):
    """A top-level key that belongs to a feature.

    A subclass overrides the methods below to tell the gateway and the other features what they need to know. Those
    methods are called only if the section differs from its default.
    """

    # This is true if a command edits the section's items in place. An excerpt (see outline.py) then keeps them all.
    is_rewritten = False

    def __init__(self, name: str, kind: Kind, help: str, default: T, shown: str | None = None) -> None:  # noqa: A002
        self.name = name
        self.key = Key(kind, help, shown, field=name)
        self.default = default

    def __repr__(self) -> str:
        return self.name

    def of(self, config: Config) -> T:
        value: T = config.sections.get(self, self.default)
        return value

    def changed(self, config: Config, value: T) -> Config:
        return replace(config, sections={**config.sections, self: value})

    def conflicts(self, config: Config) -> Iterable[Conflict]:
        """Returns the settings that cannot work together with other sections. They get a new config refused."""
        return ()

    def made_safe(self, config: Config) -> Config:
        """Returns a config in which the section's conflicts do no harm, since a stored config must always start."""
        return config

    def warnings(self, config: Config) -> Iterable[str]:
        """Returns warnings about settings that are allowed, but are probably not what the administrator meant."""
        return ()

    def included_files(self, config: Config) -> Iterable[str]:
        """Returns the paths of the administrator's own files that the section includes."""
        return ()

    def with_included(self, config: Config, files: IncludedFiles) -> Config:
        """Returns the config with whatever the section takes from those files."""
        return config

    def openings(self, config: Config) -> Iterable[str]:
        """Returns the nftables rules that let packets from the links reach the feature's services."""
        return ()

    def listeners(self, config: Config) -> Iterable[Listener]:
        """Returns the ports on which the feature listens at one address. Those need no `openings`."""
        return ()

    def other_hosts(self, config: Config) -> Iterable[OtherHosts]:
        """Returns the addresses that the section gives to other hosts."""
        return ()

    def own_addresses(self, config: Config) -> Iterable[tuple[object, str, IPAddress]]:
        """Returns the addresses that no other gateway may have, each after the `item` and `key` of a Conflict."""
        return ()

    def virtual_groups(self, config: Config) -> Iterable[VirtualGroup]:
        return ()

    def pools(self, config: Config) -> Iterable[Pool]:
        return ()

    def management_port(self, config: Config) -> EthernetPort | None:
        """Returns the management NIC, which stays with Linux and which the dataplane must not take."""
        return None

    def admits_ssh(self, config: Config) -> bool:
        return False

    def accounts(self, config: Config) -> Iterable[Account]:
        return ()

    def admits_root(self, config: Config) -> bool:
        return True


def uses_dhcp(link: LinkConfig | BridgeConfig) -> bool:
    return isinstance(link, EthernetConfig) and link.uses_dhcp

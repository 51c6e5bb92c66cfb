"""The config as a value. Whatever is here has been validated."""

from dataclasses import dataclass, field
from enum import StrEnum
from ipaddress import ip_interface

from appliance.addresses import AddressRange, IPAddress, IPInterface, IPNetwork, format_guid, looks_like_gid
from appliance.config.outline import Outline

FORMAT_VERSION = 1

MIN_MTU = 576
MIN_IPV6_MTU = 1280
DEFAULT_ETHERNET_MTU = 1500
MAX_ETHERNET_MTU = 9216
MAX_DATAGRAM_MTU = 4092
MAX_CONNECTED_MTU = 65520
MAX_NEXT_HOPS = 8
MAX_BGP_NEIGHBOURS = 64
MAX_REDUNDANCY_GROUPS = 4
MAX_VIRTUAL_ADDRESSES = 8  # of one group on one link
DEFAULT_PRIORITY = 100
DEFAULT_FAILBACK = 10
DEFAULT_METRIC = 100
MAX_LINKS = 32  # bridges count
MAX_VLAN = 4094
MAX_PORTS = 4  # of one link
MAX_STATIC_GROUPS = 1024
MAX_CONNECTIONS = 4096
MAX_WORKERS = 16
MAX_CPU = 1023
MIN_BUFFERS = 16384
MAX_BUFFERS = 2**22
DEFAULT_METRICS_PORT = 9470
DEFAULT_NODE_PORT = 9100
MAX_FIREWALL_RULES = 1000
# Of all rules, if the dataplane has to check them. Those of two configs must fit into one call of 16 MB.
MAX_FILTERED_VALUES = 32768
_PREFIXES_NAMED = 4  # in the description of a rule
PROTOCOL_NUMBERS = {"tcp": (6,), "udp": (17,), "icmp": (1, 58), "sctp": (132,), "gre": (47,), "esp": (50,)}
MAX_POOL = 256
MAX_OFFLOADED_FLOWS = 1_000_000
DEFAULT_FABRIC_MTU = 2048
DEFAULT_LEASE_SECONDS = 12 * 3600


class Mode(StrEnum):
    AUTO = "auto"
    CONNECTED = "connected"
    DATAGRAM = "datagram"


class Mss(StrEnum):
    CLAMP = "clamp"
    TRANSLATE = "translate"
    OFF = "off"


class ReversePath(StrEnum):
    OFF = "off"
    STRICT = "strict"


class Action(StrEnum):
    ALLOW = "allow"
    DENY = "deny"


class Driver(StrEnum):
    AUTO = "auto"
    AF_PACKET = "af_packet"


class Bond(StrEnum):
    LACP = "lacp"
    ACTIVE_BACKUP = "active-backup"


@dataclass(frozen=True, slots=True)
class Guid:
    value: int

    def __str__(self) -> str:
        return format_guid(self.value)


@dataclass(frozen=True, slots=True)
class PciPort:
    address: str
    number: int = 1

    def __str__(self) -> str:
        return self.address if self.number == 1 else f"{self.address}/{self.number}"


@dataclass(frozen=True, slots=True)
class MacPort:
    mac: str

    def __str__(self) -> str:
        return self.mac


@dataclass(frozen=True, slots=True)
class NamedPort:
    name: str

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True, slots=True)
class DevicePort:
    device: str
    number: int

    def __str__(self) -> str:
        return f"{self.device}/{self.number}"


EthernetPort = PciPort | MacPort | NamedPort
InfinibandPort = Guid | DevicePort
Match = Guid | IPNetwork | AddressRange


@dataclass(frozen=True, slots=True)
class EthernetConfig:
    name: str
    port: EthernetPort
    mtu: int = DEFAULT_ETHERNET_MTU
    addresses: tuple[IPInterface, ...] = ()
    vlan: int | None = None
    vrf: str | None = None  # None: the default. A member has its bridge's.
    reverse_path: ReversePath = ReversePath.OFF
    bridge: str | None = None
    driver: Driver = Driver.AUTO
    uses_dhcp: bool = False
    more_ports: tuple[EthernetPort, ...] = ()
    bond: Bond | None = None  # set if there are more
    lease_place: int = 0  # how many of the addresses come before the one from DHCP

    @property
    def ports(self) -> tuple[EthernetPort, ...]:
        return self.port, *self.more_ports


@dataclass(frozen=True, slots=True)
class InfinibandConfig:
    name: str
    port: InfinibandPort | None = None  # None: the only one
    pkey: int | None = None  # None: the port's first. Always has the full-member bit.
    mode: Mode = Mode.AUTO
    mtu: int | None = None  # None: auto
    addresses: tuple[IPInterface, ...] = ()
    vrf: str | None = None
    reverse_path: ReversePath = ReversePath.OFF
    bridge: str | None = None
    more_ports: tuple[InfinibandPort, ...] = ()  # the backups

    @property
    def ports(self) -> tuple[InfinibandPort, ...]:
        return (self.port, *self.more_ports) if self.port else ()


@dataclass(frozen=True, slots=True)
class BridgeConfig:
    name: str
    links: tuple[str, ...]  # its members
    addresses: tuple[IPInterface, ...] = ()
    vrf: str | None = None
    reverse_path: ReversePath = ReversePath.OFF


LinkConfig = EthernetConfig | InfinibandConfig


@dataclass(frozen=True, slots=True)
class StaticGroup:
    group: IPAddress
    links: tuple[str, ...]  # with a bridge's members in its place


@dataclass(frozen=True, slots=True)
class MulticastConfig:
    learn: tuple[str, ...] = ()  # likewise
    groups: tuple[StaticGroup, ...] = ()


@dataclass(frozen=True, slots=True)
class Rule:
    """An entry of `peers`. What it leaves unset, a less specific rule may set."""

    match: Match
    mode: Mode | None = None
    mtu: int | None = None
    mss: Mss | None = None


@dataclass(frozen=True, slots=True)
class RouteConfig:
    to: IPNetwork
    link: str
    via: IPAddress | None = None
    mtu: int | None = None
    metric: int = DEFAULT_METRIC
    vrf: str | None = None  # that of the link


@dataclass(frozen=True, slots=True)
class ConnectionLimits:
    limit: int = 1024
    idle_timeout: int = 120


@dataclass(frozen=True, slots=True)
class DataplaneConfig:
    workers: int | None = None  # None: auto
    cpus: tuple[int, ...] = ()  # the workers'
    buffers: int | None = None  # None: auto


@dataclass(frozen=True, slots=True)
class MetricsConfig:
    address: IPAddress
    port: int = DEFAULT_METRICS_PORT
    node_port: int | None = DEFAULT_NODE_PORT  # node_exporter's. None: it does not run.

    @property
    def ports(self) -> list[int]:
        return [self.port, self.node_port] if self.node_port else [self.port]


@dataclass(frozen=True, slots=True)
class SyslogServer:
    host: str
    port: int
    protocol: str


@dataclass(frozen=True, slots=True)
class ManagementConfig:
    port: EthernetPort | None = None
    addresses: tuple[IPInterface, ...] = ()  # none: by DHCP and router advertisements
    routers: tuple[IPAddress, ...] = ()
    dns: tuple[IPAddress, ...] = ()
    ntp: tuple[str, ...] = ()
    syslog: SyslogServer | None = None
    in_band: tuple[str, ...] = ()  # the links and bridges that accept ssh


@dataclass(frozen=True, slots=True)
class Ports:
    first: int
    last: int

    def __contains__(self, port: int) -> bool:
        return self.first <= port <= self.last

    def __str__(self) -> str:
        return str(self.first) if self.first == self.last else f"{self.first}-{self.last}"


@dataclass(frozen=True, slots=True)
class Party:
    """The hosts at one end of a flow. Without links they may be on any, and likewise without prefixes."""

    links: tuple[str, ...] = ()
    prefixes: tuple[IPNetwork, ...] = ()
    exceptions: tuple[IPNetwork, ...] = ()

    @property
    def versions(self) -> set[int]:
        return {each.version for each in self.prefixes} or {4, 6}

    def has(self, address: IPAddress) -> bool:
        is_within = not self.prefixes or any(address in each for each in self.prefixes)
        return is_within and not any(address in each for each in self.exceptions)

    def __str__(self) -> str:
        named = [*map(format_match, self.prefixes[:_PREFIXES_NAMED]), *["..."] * (len(self.prefixes) > _PREFIXES_NAMED)]
        return " on ".join(filter(None, (",".join(named), ",".join(self.links)))) or "any"


@dataclass(frozen=True, slots=True)
class FirewallRule:
    action: Action
    source: Party = Party()
    destination: Party = Party()
    protocols: tuple[str, ...] = ()  # none: any
    ports: tuple[Ports, ...] = ()  # the destination's

    def __str__(self) -> str:
        service = ",".join(self.protocols), ",".join(map(str, self.ports))
        return " ".join([self.action, *filter(None, service), f"from {self.source} to {self.destination}"])


@dataclass(frozen=True, slots=True)
class FirewallConfig:
    rules: tuple[FirewallRule, ...] = ()
    outbound_only: tuple[str, ...] = ()
    include: str | None = None


@dataclass(frozen=True, slots=True)
class PortForward:
    protocol: str
    port: int
    to: IPAddress
    to_port: int
    address: IPAddress | None = None  # None: any of ours on that link


@dataclass(frozen=True, slots=True)
class NatRule:
    sources: tuple[IPNetwork, ...]  # all of one family
    out: str
    exceptions: tuple[IPNetwork, ...] = ()
    pool: AddressRange | None = None
    forwards: tuple[PortForward, ...] = ()
    is_blocked: bool = False  # no address of its pool is free, so nothing may leave by it


@dataclass(frozen=True, slots=True)
class FlowsConfig:
    offload_above: int | None = 200  # packets a second. None: never.
    limit: int = MAX_OFFLOADED_FLOWS


@dataclass(frozen=True, slots=True)
class Partition:
    pkey: int
    mtu: int
    members: tuple[Guid, ...] | None = None  # None: every port


@dataclass(frozen=True, slots=True)
class SubnetManagerConfig:
    mtu: int = DEFAULT_FABRIC_MTU
    partitions: tuple[Partition, ...] = ()


@dataclass(frozen=True, slots=True)
class FixedLease:
    match: Guid | MacPort
    address: IPAddress
    name: str | None = None


@dataclass(frozen=True, slots=True)
class DhcpConfig:
    """A relay, or else a server."""

    link: str
    relay: tuple[IPAddress, ...] = ()
    range: AddressRange | None = None
    leases: tuple[FixedLease, ...] = ()
    lease_seconds: int = DEFAULT_LEASE_SECONDS
    dns: tuple[IPAddress, ...] = ()
    domain: str | None = None


@dataclass(frozen=True, slots=True)
class DnsConfig:
    links: tuple[str, ...] = ()
    servers: tuple[IPAddress, ...] = ()  # none: those of our own lease, or else the machine's


@dataclass(frozen=True, slots=True)
class BgpNeighbour:
    address: IPAddress
    number: int  # of its AS
    link: str
    uses_bfd: bool = False


@dataclass(frozen=True, slots=True)
class BgpConfig:
    number: int  # of our AS
    router_id: IPAddress
    neighbours: tuple[BgpNeighbour, ...]
    announce: tuple[str, ...]  # the links whose subnets we do


@dataclass(frozen=True, slots=True)
class FrrConfig:
    include: str
    links: tuple[str, ...] = ()  # those on which routing protocols are let in


@dataclass(frozen=True, slots=True)
class VirtualAddress:
    address: IPAddress
    link: str  # or bridge


@dataclass(frozen=True, slots=True)
class RedundancyGroup:
    """Addresses that two gateways share, and that move together."""

    id: int  # VRRP's
    addresses: tuple[VirtualAddress, ...]
    priority: int = DEFAULT_PRIORITY
    failback: int | None = DEFAULT_FAILBACK  # seconds. None: never.
    is_standby: bool = False

    @property
    def links(self) -> list[str]:
        return list(dict.fromkeys(each.link for each in self.addresses))

    def on(self, link: str) -> list[IPAddress]:
        return [each.address for each in self.addresses if each.link == link]


@dataclass(frozen=True, slots=True)
class Config:
    links: tuple[LinkConfig, ...] = ()
    rules: tuple[Rule, ...] = ()
    routes: tuple[RouteConfig, ...] = ()
    mss: Mss = Mss.CLAMP
    connections: ConnectionLimits = ConnectionLimits()
    dataplane: DataplaneConfig = DataplaneConfig()
    bridges: tuple[BridgeConfig, ...] = ()
    multicast: MulticastConfig = MulticastConfig()
    metrics: MetricsConfig | None = None
    management: ManagementConfig = ManagementConfig()
    nat: tuple[NatRule, ...] = ()
    firewall: FirewallConfig = FirewallConfig()
    flows: FlowsConfig = FlowsConfig()
    subnet_manager: SubnetManagerConfig | None = None
    dhcp: tuple[DhcpConfig, ...] = ()
    dns: DnsConfig = DnsConfig()
    bgp: BgpConfig | None = None
    frr: FrrConfig | None = None
    redundancy: tuple[RedundancyGroup, ...] = ()
    lldp: bool = False
    outline: Outline | None = field(default=None, compare=False, repr=False)  # of the text that it was read from

    @property
    def twinned(self) -> list[LinkConfig | BridgeConfig]:
        """All that has a twin, and so addresses and routes. A bridge has one for all its members."""
        return [*(link for link in self.links if link.bridge is None), *self.bridges]

    @property
    def vrfs(self) -> set[str]:
        """Other than the default."""
        return {each.vrf for each in self.twinned if each.vrf}

    def link(self, name: str) -> LinkConfig | None:
        return next((link for link in self.links if link.name == name), None)

    def virtual_on(self, name: str) -> list[IPAddress]:
        return [address for group in self.redundancy for address in group.on(name)]

    def pool_on(self, name: str) -> frozenset[IPInterface]:
        """The addresses that a twin has only for NAT's sake."""
        own = {each.ip for link in self.twinned for each in link.addresses if link.name == name}
        pools = (nat.pool for nat in self.nat if nat.pool and nat.out == name and not nat.is_blocked)
        addresses = {address for pool in pools for address in pool}
        return frozenset(map(ip_interface, addresses - own - {*self.virtual_on(name)}))


def uses_dhcp(link: LinkConfig | BridgeConfig) -> bool:
    return isinstance(link, EthernetConfig) and link.uses_dhcp


def format_match(match: Match) -> str:
    if isinstance(match, Guid | AddressRange) or match.num_addresses > 1 or looks_like_gid(match.network_address):
        return str(match)
    return str(match.network_address)

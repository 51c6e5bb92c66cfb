"""The config as a value. Whatever is here has been validated."""

from dataclasses import dataclass
from enum import StrEnum

from appliance.addresses import AddressRange, IPAddress, IPInterface, IPNetwork, format_guid, looks_like_gid

FORMAT_VERSION = 1

MIN_MTU = 576
MIN_IPV6_MTU = 1280
DEFAULT_ETHERNET_MTU = 1500
MAX_ETHERNET_MTU = 9216
MAX_DATAGRAM_MTU = 4092
MAX_CONNECTED_MTU = 65520
DEFAULT_METRIC = 100
MAX_LINKS = 32  # bridges count
MAX_VLAN = 4094
MAX_STATIC_GROUPS = 1024
MAX_CONNECTIONS = 4096
MAX_WORKERS = 16
MAX_CPU = 1023
MIN_BUFFERS = 16384
MAX_BUFFERS = 2**22
DEFAULT_METRICS_PORT = 9470
DEFAULT_NODE_PORT = 9100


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


class Driver(StrEnum):
    AUTO = "auto"
    AF_PACKET = "af_packet"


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


def format_match(match: Match) -> str:
    if isinstance(match, Guid | AddressRange) or match.num_addresses > 1 or looks_like_gid(match.network_address):
        return str(match)
    return str(match.network_address)

"""The types of the single values in a config, other than numbers and IP addresses."""

from dataclasses import dataclass
from enum import StrEnum

from appliance.core.addresses import AddressRange, IPNetwork, format_guid, looks_like_gid

MIN_MTU = 576
MIN_IPV6_MTU = 1280
MAX_CPU = 1023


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


class Pause(StrEnum):
    AUTO = "auto"
    OFF = "off"
    ON = "on"
    RX = "rx"
    TX = "tx"


class Bond(StrEnum):
    LACP = "lacp"
    ACTIVE_BACKUP = "active-backup"


class InfinibandBond(StrEnum):
    ACTIVE_BACKUP = "active-backup"
    BALANCE = "balance"


@dataclass(frozen=True, slots=True)
class Guid:
    value: int

    def __str__(self) -> str:
        return format_guid(self.value)


@dataclass(frozen=True, slots=True)
class DefaultRoutes:
    """The destinations that are reached by a default route, of either IP version and in any VRF."""

    def __str__(self) -> str:
        return "default"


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
InfinibandPort = Guid | DevicePort | PciPort
Match = Guid | IPNetwork | AddressRange
RuleMatch = Match | DefaultRoutes
Target = str | RuleMatch  # what set-mtu and set-mode change: the link with that name, or the rule with that match


def format_match(match: Target) -> str:
    if isinstance(match, IPNetwork) and match.num_addresses == 1 and not looks_like_gid(match.network_address):
        return str(match.network_address)
    return str(match)

"""The types in which a feature's section reports to the gateway and to other features. See `Section` in model.py."""

from collections.abc import Collection
from dataclasses import dataclass, field
from enum import StrEnum

from appliance.core.addresses import AddressRange, IPAddress, format_endpoint
from appliance.core.secrets import Secret


@dataclass(frozen=True, slots=True)
class Conflict:
    """A setting that is well formed, but that cannot work, either by itself or together with another setting."""

    item: object  # the part of the config that has the setting, as it was passed to `Settings.gave`
    key: str
    message: str
    hint: str


@dataclass(frozen=True, slots=True)
class OtherHosts:
    """Addresses that the config gives to other hosts, so that the gateway must not answer for them."""

    vrf: str | None
    addresses: IPAddress | AddressRange
    what: str  # like "a name server"


@dataclass(frozen=True, slots=True)
class VirtualAddress:
    address: IPAddress
    link: str  # the name of a link or a bridge
    vrf: str | None = field(default=None, compare=False)  # It follows from the link.
    # The config names the link of this link-local address, which then lies in none of its subnets.
    is_scoped: bool = field(default=False, compare=False)

    @property
    def is_plain(self) -> bool:
        """Whether it lies in a subnet of the default VRF."""
        return not (self.vrf or self.is_scoped)

    def __str__(self) -> str:
        """Returns the address as the config writes it."""
        scope = self.link if self.is_scoped else self.vrf
        return f"{self.address}%{scope}" if scope else str(self.address)


@dataclass(frozen=True, slots=True)
class VirtualGroup:
    """Addresses that several gateways share. One gateway at a time is the group's master, and has them all.

    If the group is balanced, the others have them too, and each answers for them to its own hosts.
    """

    id: int
    addresses: tuple[VirtualAddress, ...]
    is_balanced: bool = False
    _by_link: dict[str, list[VirtualAddress]] = field(init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        by_link: dict[str, list[VirtualAddress]] = {}
        for each in self.addresses:
            by_link.setdefault(each.link, []).append(each)
        object.__setattr__(self, "_by_link", by_link)

    @property
    def is_standby(self) -> bool:
        """Whether this gateway leaves the addresses to another router until it is told to take them."""
        return False

    @property
    def links(self) -> Collection[str]:
        return self._by_link.keys()

    def on(self, link: str) -> list[IPAddress]:
        return [each.address for each in self._by_link.get(link, ())]

    def in_subnets_of(self, link: str) -> list[IPAddress]:
        return [each.address for each in self._by_link.get(link, ()) if not each.is_scoped]


@dataclass(frozen=True, slots=True)
class Pool:
    """Addresses that the gateway answers for on a link, besides its own. In a group, only the master answers."""

    link: str
    addresses: AddressRange


@dataclass(frozen=True, slots=True)
class Listener:
    """A port on which one of the gateway's services listens."""

    item: object  # as in a Conflict
    section: str
    unit: str
    address: IPAddress
    port: int
    protocol: str = "tcp"

    def __str__(self) -> str:
        return format_endpoint(self.address, self.port)


class Role(StrEnum):
    ADMIN = "admin"
    OBSERVER = "observer"


@dataclass(frozen=True, slots=True)
class Account:
    """A named user, and the ways in which they can prove who they are."""

    name: str
    role: Role
    has_ssh: bool
    password_hash: Secret | None
    certificates: tuple[str, ...]  # the common names of the user's certificates for the API

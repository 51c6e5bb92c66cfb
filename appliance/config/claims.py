"""The types in which a feature's section reports to the gateway and to other features. See `Section` in model.py."""

from dataclasses import dataclass

from appliance.core.addresses import AddressRange, IPAddress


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


@dataclass(frozen=True, slots=True)
class VirtualGroup:
    """Addresses that several gateways share. One gateway at a time is the group's master, and has them all.

    If the group is balanced, the others have them too, and each answers for them to its own hosts.
    """

    id: int
    addresses: tuple[VirtualAddress, ...]
    is_balanced: bool = False

    @property
    def is_standby(self) -> bool:
        """Whether this gateway leaves the addresses to another router until it is told to take them."""
        return False

    @property
    def links(self) -> list[str]:
        return list(dict.fromkeys(each.link for each in self.addresses))

    def on(self, link: str) -> list[IPAddress]:
        return [each.address for each in self.addresses if each.link == link]


@dataclass(frozen=True, slots=True)
class Pool:
    """Addresses that the gateway answers for on a link, besides its own. In a group, only the master answers."""

    link: str
    addresses: AddressRange

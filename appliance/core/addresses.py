"""Types and helper functions for IP and InfiniBand addresses."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from ipaddress import (
    IPv4Address,
    IPv4Interface,
    IPv4Network,
    IPv6Address,
    IPv6Interface,
    IPv6Network,
    summarize_address_range,
)
from typing import Self

IPAddress = IPv4Address | IPv6Address
IPInterface = IPv4Interface | IPv6Interface
IPNetwork = IPv4Network | IPv6Network

Gid = IPv6Address

FULL_MEMBER = 0x8000
PARTITION_MASK = 0x7FFF
_OFFERS_CONNECTED = 0x80
_LINK_SCOPE = 2
DEFAULT_PKEY = PARTITION_MASK | FULL_MEMBER


def guid_of(gid: Gid) -> int:
    return int(gid) & (2**64 - 1)


def checked_guid(number: object) -> int:
    """Returns a GUID that was read from JSON, or raises ValueError if the value cannot be a GUID."""
    if type(number) is not int or not 0 < number < 1 << 64:
        raise ValueError(number)
    return number


def format_guid(guid: int) -> str:
    return f"{guid:#018x}"


def address_order(address: IPAddress) -> tuple[bool, int, int]:
    """Returns a sort key that puts link-local addresses last, since people know a host by its other addresses."""
    return address.is_link_local, address.version, int(address)


def is_link_scoped(group: IPAddress) -> bool:
    """Returns whether a multicast group stays on its link, so that no router forwards it."""
    return group.packed[:3] == bytes([224, 0, 0]) if group.version == 4 else group.packed[1] & 0xF <= _LINK_SCOPE


def is_never_routed(prefix: IPNetwork) -> bool:
    return prefix.is_loopback or prefix.is_multicast or (prefix.version == 6 and prefix.is_link_local)


def is_martian(address: IPAddress) -> bool:
    """Returns whether the dataplane drops every packet from or to this unicast address."""
    return address.packed[0] == 0 or int(address) == 2**32 - 1 if address.version == 4 else int(address) >> 64 == 0


def is_mapped(prefix: IPNetwork) -> bool:
    """Returns whether the prefix holds only IPv4-mapped IPv6 addresses, which no packet may carry."""
    return prefix.version == 6 and prefix.prefixlen >= 96 and int(prefix.network_address) >> 32 == 0xFFFF


def looks_like_gid(address: IPAddress) -> bool:
    """Returns whether an address in fe80::/64 is probably a port's GID rather than a host's link-local address.

    Both end in the port's GUID. In the link-local address the universal/local bit is set, and in a GUID that a vendor
    assigned it never is.
    """
    return int(address) >> 64 == 0xFE80 << 48 and not int(address) >> 57 & 1 and int(address) >> 40 & 0xFFFFFF > 0


@dataclass(frozen=True, slots=True)
class AddressRange:
    """The addresses from `first` to `last`, including both."""

    first: IPAddress
    last: IPAddress

    @property
    def version(self) -> int:
        return self.first.version

    @property
    def num_addresses(self) -> int:
        return int(self.last) - int(self.first) + 1

    def __contains__(self, address: IPAddress) -> bool:
        return address.version == self.version and int(self.first) <= int(address) <= int(self.last)

    def __iter__(self) -> Iterator[IPAddress]:
        return (self.first + number for number in range(self.num_addresses))

    def __str__(self) -> str:
        return f"{self.first}-{self.last}"


def merged(spans: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    """Joins the spans that overlap or touch, and returns the result in order. A span includes both its ends."""
    found: list[tuple[int, int]] = []
    for first, last in sorted(spans):
        if found and first <= found[-1][1] + 1:
            found[-1] = found[-1][0], max(last, found[-1][1])
        else:
            found.append((first, last))
    return found


def span_of(prefix: IPNetwork) -> tuple[int, int]:
    first = int(prefix.network_address)
    return first, first + (1 << prefix.max_prefixlen - prefix.prefixlen) - 1


class Ranges:
    """The addresses of many prefixes, kept as sorted spans so that a look-up is a binary search."""

    def __init__(self, prefixes: Iterable[IPNetwork]) -> None:
        given = list(prefixes)
        self.spans = {version: merged(span_of(each) for each in given if each.version == version) for version in (4, 6)}

    def _last_up_to(self, version: int, number: int) -> int:
        """Returns the end of the last span that begins at or below the number, or -1 if there is none."""
        place = bisect_right(self.spans[version], number, key=lambda span: span[0])
        return self.spans[version][place - 1][1] if place else -1

    def covers(self, prefix: IPNetwork) -> bool:
        first, last = span_of(prefix)
        return self._last_up_to(prefix.version, first) >= last

    def overlaps(self, prefix: IPNetwork) -> bool:
        first, last = span_of(prefix)
        return self._last_up_to(prefix.version, last) >= first


def prefixes_of(hosts: IPNetwork | AddressRange) -> list[IPNetwork]:
    return list(summarize_address_range(hosts.first, hosts.last)) if isinstance(hosts, AddressRange) else [hosts]


@dataclass(frozen=True, slots=True)
class LinkAddress:
    """The 20-byte address of an IPoIB interface (RFC 4391, section 9.1.1)."""

    qpn: int
    gid: Gid
    offers_connected: bool

    @classmethod
    def parse(cls, text: str) -> Self:
        raw = bytes.fromhex(text.replace(":", ""))
        return cls(int.from_bytes(raw[1:4]), Gid(raw[4:]), bool(raw[0] & _OFFERS_CONNECTED))

    @property
    def guid(self) -> int:
        return guid_of(self.gid)

    def __str__(self) -> str:
        flags = _OFFERS_CONNECTED if self.offers_connected else 0
        return (bytes([flags]) + self.qpn.to_bytes(3) + self.gid.packed).hex(":")


@dataclass(frozen=True, slots=True)
class Seat:
    """Where a host sends to. The link address that the gateway tells it names this port and this worker."""

    slot: int  # the port's place in the link
    worker: int


def format_endpoint(address: IPAddress, port: int) -> str:
    return f"{address}:{port}" if address.version == 4 else f"[{address}]:{port}"

"""Lists and deletes the flows in Linux's conntrack table. Every function here blocks."""

import socket
import struct
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import ip_address

from appliance.core.addresses import IPAddress
from appliance.linux import rtnetlink
from appliance.linux.rtnetlink import NETFILTER, attribute, attributes

_GET, _DELETE, _GET_STATISTICS = 0x101, 0x102, 0x104
_HEADER = struct.Struct("B3x")  # nfgenmsg, of which we use only the address family
_ORIGINAL, _REPLY, _STATUS, _PROTOCOL_STATE, _TIMEOUT, _MARK, _ID, _MARK_MASK = 1, 2, 3, 4, 7, 8, 12, 21
_COUNTERS, _ZONE = (9, 10), 18
_NESTED = 0x8000
_EXPECTED, _SEEN_REPLY, _SOURCE_CHANGED, _DESTINATION_CHANGED = 0x01, 0x02, 0x10, 0x20
_DROPPED = 10  # the attribute of the statistics that counts drops
_PROTOCOLS = {1: "icmp", 6: "tcp", 17: "udp", 47: "gre", 50: "esp", 58: "icmp", 132: "sctp"}
_TCP_STATES = (
    *("none", "syn_sent", "syn_received", "established", "fin_wait"),
    *("close_wait", "last_ack", "time_wait", "closed", "syn_sent"),
)


@dataclass(frozen=True, slots=True)
class Direction:
    """One direction of a flow, as its packets look when they arrive. For ICMP, both ports hold the identifier."""

    source: IPAddress
    source_port: int
    destination: IPAddress
    destination_port: int
    packets: int
    bytes: int


@dataclass(frozen=True, slots=True)
class Flow:
    protocol_number: int
    original: Direction
    reply: Direction
    mark: int
    state: str
    seconds_left: int
    has_new_source: bool
    has_new_destination: bool
    is_expected: bool  # True if a conntrack helper expected this flow as part of another.
    zone: int
    identity: bytes  # the bytes that name this flow in a netlink request

    @property
    def protocol(self) -> str:
        return _PROTOCOLS.get(self.protocol_number, str(self.protocol_number))


def _number(found: dict[int, bytes], kind: int) -> int:
    return int.from_bytes(found.get(kind, b""))


def _direction(nest: bytes, counters: bytes) -> tuple[int, Direction]:
    parts = attributes(nest)
    addresses, ports, counts = attributes(parts[1]), attributes(parts[2]), attributes(counters)
    source, destination = (ip_address(addresses.get(ipv4) or addresses[ipv4 + 2]) for ipv4 in (1, 2))
    identifier = _number(ports, 4) or _number(ports, 7)
    source_port, destination_port = (_number(ports, kind) or identifier for kind in (2, 3))
    return _number(ports, 1), Direction(
        source, source_port, destination, destination_port, _number(counts, 1), _number(counts, 2)
    )


def _parse(body: bytes) -> Flow:
    found = attributes(body, _HEADER.size)
    (protocol, original), (_, reply) = (
        _direction(found[kind], found.get(counters, b""))
        for kind, counters in zip((_ORIGINAL, _REPLY), _COUNTERS, strict=True)
    )
    status = _number(found, _STATUS)
    state = "answered" if status & _SEEN_REPLY else "unanswered"
    if protocol == socket.IPPROTO_TCP:
        state = _TCP_STATES[_number(attributes(attributes(found.get(_PROTOCOL_STATE, b"")).get(1, b"")), 1)]
    identity = body[: _HEADER.size] + attribute(_ORIGINAL | _NESTED, found[_ORIGINAL]) + attribute(_ID, found[_ID])
    identity += attribute(_ZONE, found[_ZONE]) if _ZONE in found else b""
    flags = bool(status & _SOURCE_CHANGED), bool(status & _DESTINATION_CHANGED), bool(status & _EXPECTED)
    mark, seconds_left, zone = (_number(found, kind) for kind in (_MARK, _TIMEOUT, _ZONE))
    return Flow(protocol, original, reply, mark, state, seconds_left, *flags, zone, identity)


def list_flows(mark: int, zone: int = 0) -> Iterator[Flow]:
    """Yields the flows whose conntrack mark has all the bits of `mark` set. Zone 0 stands for all zones."""
    request = _with_mark(mark, mark) + (attribute(_ZONE, zone.to_bytes(2)) if zone else b"")
    return map(_parse, rtnetlink.dump(_GET, request, NETFILTER))


def list_zones() -> Iterator[int]:
    """Yields the zone of each flow."""
    bodies = rtnetlink.dump(_GET, _HEADER.pack(socket.AF_UNSPEC), NETFILTER)
    return (_number(attributes(body, _HEADER.size), _ZONE) for body in bodies)


def _with_mark(mark: int, mask: int) -> bytes:
    return _HEADER.pack(socket.AF_UNSPEC) + attribute(_MARK, mark.to_bytes(4)) + attribute(_MARK_MASK, mask.to_bytes(4))


def end_flows_with(mark: int, mask: int) -> None:
    rtnetlink.request(_DELETE, _with_mark(mark, mask), NETFILTER)


def end_flows_in(zone: int) -> None:
    rtnetlink.request(_DELETE, _HEADER.pack(socket.AF_UNSPEC) + attribute(_ZONE, zone.to_bytes(2)), NETFILTER)


def end_flow(flow: Flow) -> None:
    with suppress(FileNotFoundError):
        rtnetlink.request(_DELETE, flow.identity, NETFILTER)


def count_refused() -> int:
    """Returns how many packets conntrack has dropped because its table was full."""
    processors = rtnetlink.dump(_GET_STATISTICS, _HEADER.pack(socket.AF_UNSPEC), NETFILTER)
    return sum(_number(attributes(body, _HEADER.size), _DROPPED) for body in processors)

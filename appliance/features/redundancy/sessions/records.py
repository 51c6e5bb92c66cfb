"""Turns what Linux says about a flow into a record, from which a partner can make the same conntrack entry.

A record holds netlink attributes in three parts. The key names the flow, the state is what may change, and the origin
is needed only to create the entry. The attributes are in the gateway's byte order, which all gateways share.
"""

import socket
import struct
from collections.abc import Iterator
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

from appliance.linux.rtnetlink import attribute, attributes

# The netfilter feature sets these bits in the marks of the flows that it has forwarded or translated. All other flows
# end at the gateway itself, and are not carried. Addresses could not tell the two apart, since VRFs may share them.
FORWARDED, TRANSLATED = 0x1000_0000, 0x2000_0000

# These are the action, the address family, the zone, the status, and the lengths of the three parts.
_HEADER = struct.Struct("!BBHIHHH")
_ATTRIBUTE = struct.Struct("=HH")
_NESTED = 0x8000
_ORIGINAL, _REPLY, _STATUS, _PROTOCOL_STATE, _HELPER, _NEW_SOURCE, _TIMEOUT, _MARK = range(1, 9)
_NEW_DESTINATION, _PARENT, _ZONE = 13, 14, 18
_STATE = _TIMEOUT, _MARK, 15, 16, 22, 24  # The others adjust sequence numbers, and hold labels and a SYN proxy's state.
_ADDRESSES, _PORTS, _ONE_WAY_ZONE = 1, 2, 3  # the parts of a tuple
_SOURCE_PORT, _DESTINATION_PORT, _ICMP_IDS = 2, 3, (4, 7)
_SOURCE_CHANGED, _DESTINATION_CHANGED = 0x10, 0x20
_TCP, _TCP_STATE, _TCP_FLAGS, _ESTABLISHED, _TIME_WAIT = 1, 1, (4, 5), 3, 7
_SACK, _CLOSING, _LIBERAL = 0x02, 0x04, 0x08


class Action(IntEnum):
    NEW = 1  # The flow has just begun, so an entry that the partner has for it is that of an earlier one.
    UPDATE = 2
    END = 3
    COPY = 4  # This is like UPDATE, but the partner probably lacks the entry.


class Record(NamedTuple):
    action: int
    family: int
    zone: int
    status: int
    key: bytes
    state: bytes
    origin: bytes


def from_linux(action: Action, message: bytes, at: int = 0) -> tuple[int, bytes] | None:
    """Returns the zone and the encoded record of the flow that begins at `at`, or None if it is not to be carried."""
    family, found, size = message[at], {}, len(message)  # Each attribute is found with its header, ready to pass on.
    at += 4
    while at < size:
        length, kind = _ATTRIBUTE.unpack_from(message, at)
        found[kind & 0xFF] = message[at : (at := at + (length + 3 & ~3))]
    if not int.from_bytes(found.get(_MARK, b"")[4:]) & (FORWARDED | TRANSLATED):
        return None
    zone, status = int.from_bytes(found.get(_ZONE, b"")[4:6]), int.from_bytes(found[_STATUS][4:])
    key, state, origin = found[_ORIGINAL], b"", b""
    if action is not Action.END:
        state = b"".join([found[kind] for kind in _STATE if kind in found])
        origin = _origin(key, found[_REPLY], status) + found.get(_HELPER, b"") + found.get(_PARENT, b"")
        if _PROTOCOL_STATE in found:
            state += _lenient(found[_PROTOCOL_STATE])
        elif action is Action.UPDATE and attributes(attributes(key, 4)[_PORTS])[1][0] == socket.IPPROTO_TCP:
            origin += _tcp_state(_ESTABLISHED)  # Linux reports a connection's state only when that changes.
    return zone, _HEADER.pack(action, family, zone, status, len(key), len(state), len(origin)) + key + state + origin


def decode(data: bytes) -> Iterator[Record]:
    end = 0
    while end < len(data):
        action, family, zone, status, key, state, origin = _HEADER.unpack_from(data, end)
        start = end + _HEADER.size
        middle = start + key
        end = middle + state + origin
        yield Record(
            action, family, zone, status, data[start:middle], data[middle : middle + state], data[end - origin : end]
        )


def _nest(kind: int, parts: dict[int, bytes]) -> bytes:
    return attribute(kind | _NESTED, b"".join([attribute(*each) for each in parts.items()]))


def _origin(original: bytes, reply: bytes, status: int) -> bytes:
    """Linux takes a translated flow only as its untranslated reply, together with the translations to apply."""
    if not status & (_SOURCE_CHANGED | _DESTINATION_CHANGED):
        return reply
    asked, answered = attributes(original, 4), attributes(reply, 4)
    (source, first), (destination, second) = sorted(attributes(asked[_ADDRESSES]).items())
    addresses, ports = attributes(answered[_ADDRESSES]), attributes(answered[_PORTS])
    before, untranslated = attributes(asked[_PORTS]), dict(ports)
    new_source_port = None
    if _SOURCE_PORT in ports:
        untranslated |= {_SOURCE_PORT: before[_DESTINATION_PORT], _DESTINATION_PORT: before[_SOURCE_PORT]}
        new_source_port = ports[_DESTINATION_PORT]
    for kind in _ICMP_IDS:
        if kind in ports:
            untranslated[kind], new_source_port = before[kind], ports[kind]
    parts = _nest(_ADDRESSES, {source: second, destination: first}) + _nest(_PORTS, untranslated)
    if _ONE_WAY_ZONE in answered:
        parts += attribute(_ONE_WAY_ZONE, answered[_ONE_WAY_ZONE])
    origin = attribute(_REPLY | _NESTED, parts)
    if status & _SOURCE_CHANGED:
        origin += _translation(_NEW_SOURCE, addresses[destination], new_source_port)
    if status & _DESTINATION_CHANGED:
        origin += _translation(_NEW_DESTINATION, addresses[source], ports.get(_SOURCE_PORT))
    return origin


def _translation(kind: int, address: bytes, port: bytes | None) -> bytes:
    """Returns a range of one address and one port. Linux takes the lowest of each as the highest too."""
    ports = _nest(3, {1: port}) if port else b""
    return attribute(kind | _NESTED, attribute(1 if len(address) == 4 else 4, address) + ports)


@lru_cache(4096)
def _lenient(protocol_state: bytes) -> bytes:
    tcp = attributes(protocol_state, 4).get(_TCP)
    return _tcp_state(attributes(tcp)[_TCP_STATE][0]) if tcp else protocol_state


@lru_cache(16)
def _tcp_state(state: int) -> bytes:
    """A partner does not know a connection's sequence numbers, so it is told not to check them."""
    flags = _SACK | _LIBERAL | _CLOSING * (state >= _TIME_WAIT)
    tcp = {_TCP_STATE: bytes([state])} | dict.fromkeys(_TCP_FLAGS, bytes([flags, flags]))
    return attribute(_PROTOCOL_STATE | _NESTED, _nest(_TCP, tcp))

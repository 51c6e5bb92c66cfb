"""Builds the IP headers and checksums for the few control messages that applianced sends and receives itself."""

import socket
import struct

from appliance.core.addresses import IPAddress

_IPV4_ROUTER_ALERT = bytes([148, 4, 0, 0])
_IPV6_ROUTER_ALERT = bytes([socket.IPPROTO_ICMPV6, 0, 5, 2, 0, 0, 1, 0])
_NETWORK_CONTROL = 0xC0


def checksum(data: bytes) -> int:
    """Returns the Internet checksum, which is zero for data that already includes a correct checksum.

    The one's complement sum of the 16-bit words equals the remainder of all the data, as one number, divided by 0xffff.
    """
    return -int.from_bytes(data + bytes(len(data) % 2)) % 0xFFFF


def icmpv6_checksum(ends: bytes, message: bytes) -> int:
    return checksum(ends + struct.pack("!II", len(message), socket.IPPROTO_ICMPV6) + message)


def _with_checksum(data: bytes, offset: int, value: int) -> bytes:
    return data[:offset] + value.to_bytes(2) + data[offset + 2 :]


def icmpv6_packet(source: IPAddress, destination: IPAddress, kind: int, body: bytes, hop_limit: int) -> bytes:
    """Builds an ICMPv6 packet. A hop limit of 1 means that it is MLD, so it then gets the Router Alert option."""
    ends, message = source.packed + destination.packed, bytes([kind, 0, 0, 0]) + body
    alert, first = (_IPV6_ROUTER_ALERT, socket.IPPROTO_HOPOPTS) if hop_limit == 1 else (b"", socket.IPPROTO_ICMPV6)
    payload = alert + _with_checksum(message, 2, icmpv6_checksum(ends, message))
    return struct.pack("!IHBB", 6 << 28, len(payload), first, hop_limit) + ends + payload


def igmp_packet(source: IPAddress, destination: IPAddress, message: bytes) -> bytes:
    header = struct.pack("!BBH4xBB2x", 0x46, _NETWORK_CONTROL, 24 + len(message), 1, socket.IPPROTO_IGMP)
    header += source.packed + destination.packed + _IPV4_ROUTER_ALERT
    return _with_checksum(header, 10, checksum(header)) + _with_checksum(message, 2, checksum(message))

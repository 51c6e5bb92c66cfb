"""Builds IGMPv3 (RFC 3376) and MLDv2 (RFC 3810) queries, and parses the reports of every version.

Source filters are ignored. A host that asks for a group from one source gets it from all sources.
"""

import socket
import struct
from collections.abc import Iterator
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import NamedTuple

from appliance.core.addresses import IPAddress
from appliance.core.packets import checksum, icmpv6_checksum, icmpv6_packet, igmp_packet

QUERY_INTERVAL = 125
ROBUSTNESS = 2
# Hosts send IGMPv3 and MLDv2 reports to these groups.
REPORT_GROUPS: frozenset[IPAddress] = frozenset({IPv4Address("224.0.0.22"), IPv6Address("ff02::16")})

_EVERYONE: dict[int, IPAddress] = {4: IPv4Address("224.0.0.1"), 6: IPv6Address("ff02::1")}
_IGMP_QUERY, _MLD_QUERY = 0x11, 130
_JOINS, _LEAVES, _RECORDS = {0x12, 0x16, 131}, {0x17, 132}, {0x22, 143}
_EXCLUDING, _INCLUDING, _ALLOW, _BLOCK = {2, 4}, {1, 3}, 5, 6


class BadReport(ValueError):
    pass


class Report(NamedTuple):
    group: IPAddress
    listens: bool  # If False, this host may have left the group, and we must ask whether others still listen.


def query(source: IPAddress, group: IPAddress | None, response_time: float) -> tuple[IPAddress, bytes]:
    """Returns the destination and the IP packet of a query for `group`, or for all groups if that is None.

    Hosts answer within `response_time` seconds, which must be 12 or less.
    """
    destination = group or _EVERYONE[source.version]
    rest = (group.packed if group else bytes(len(source.packed))) + bytes([ROBUSTNESS, QUERY_INTERVAL, 0, 0])
    if source.version == 4:
        return destination, igmp_packet(
            source, destination, bytes([_IGMP_QUERY, round(response_time * 10), 0, 0]) + rest
        )
    body = struct.pack("!H2x", round(response_time * 1000)) + rest
    return destination, icmpv6_packet(source, destination, _MLD_QUERY, body, hop_limit=1)


def read_reports(packet: bytes) -> list[Report]:
    """Returns the reports in an IGMP or MLD packet, which starts at its IP header. A query has none."""
    try:
        message, size = (_igmp(packet), 4) if packet[0] >> 4 == 4 else (_mld(packet), 16)
        if message[0] in _RECORDS:
            reports = list(_records(message, size))
        elif message[0] in _JOINS | _LEAVES:
            reports = [Report(_address(message, 4 if size == 4 else 8, size), message[0] in _JOINS)]
        else:
            return []
    except (IndexError, struct.error):
        raise BadReport("it is cut short") from None
    if not all(report.group.is_multicast and len(report.group.packed) == size for report in reports):
        raise BadReport("it names no multicast group")
    return reports


def _igmp(packet: bytes) -> bytes:
    message = packet[4 * (packet[0] & 0xF) :]
    if packet[8] != 1 or checksum(message):
        raise BadReport("it is damaged, or has passed a router")
    return message


def _mld(packet: bytes) -> bytes:
    message = packet[48 + 8 * packet[41] :] if packet[6] == socket.IPPROTO_HOPOPTS else packet[40:]
    if packet[7] != 1 or icmpv6_checksum(packet[8:40], message):
        raise BadReport("it is damaged, or has passed a router")
    return message


def _address(message: bytes, offset: int, size: int) -> IPAddress:
    return ip_address(struct.unpack_from(f"{size}s", message, offset)[0])


def _records(message: bytes, size: int) -> Iterator[Report]:
    offset = 8
    for _ in range(struct.unpack_from("!H", message, 6)[0]):
        kind, extra_words, sources = struct.unpack_from("!BBH", message, offset)
        group = _address(message, offset + 4, size)
        if kind in _EXCLUDING or (sources and (kind in _INCLUDING or kind == _ALLOW)):
            yield Report(group, True)
        elif kind in _INCLUDING or kind == _BLOCK:
            yield Report(group, False)
        offset += 4 + size * (1 + sources) + 4 * extra_words

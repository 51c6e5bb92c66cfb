"""Asks a whole link who has an address, where Linux would ask only the host that it knows.

Linux takes the answer as it would any other. Until then its entry stands, so a needless question costs no packet.
"""

import socket
import struct
from collections.abc import Iterable
from ipaddress import IPv6Address

from appliance.addresses import IPAddress, IPInterface

_SOLICITED_NODE = int(IPv6Address("ff02::1:ff00:0"))


def arp_request(mac: bytes, source: IPAddress, target: IPAddress) -> bytes:
    arp = struct.pack("!HHBBH6s4s6x4s", 1, 0x0800, 6, 4, 1, mac, source.packed, target.packed)
    return b"\xff" * 6 + mac + b"\x08\x06" + arp


def solicitation(mac: bytes, source: IPAddress, target: IPAddress) -> bytes:
    group = IPv6Address(_SOLICITED_NODE | int(target) & 0xFF_FFFF)
    body = struct.pack("!4x16sBB6s", target.packed, 1, 1, mac)
    length, ends = 4 + len(body), source.packed + group.packed
    checksum = -int.from_bytes(ends + struct.pack("!IIBBH", length, socket.IPPROTO_ICMPV6, 135, 0, 0) + body) % 0xFFFF
    ipv6 = struct.pack("!IHBB", 6 << 28, length, socket.IPPROTO_ICMPV6, 255) + ends
    return b"\x33\x33" + group.packed[12:] + mac + b"\x86\xdd" + ipv6 + struct.pack("!BBH", 135, 0, checksum) + body


def solicit(twin: str, own: Iterable[IPInterface], target: IPAddress) -> None:
    sources = [each for each in own if each.version == target.version]
    if not sources:
        return
    source = next((each for each in sources if target in each.network), sources[0]).ip
    with socket.socket(socket.AF_PACKET, socket.SOCK_RAW | socket.SOCK_NONBLOCK) as sender:
        sender.bind((twin, 0))
        mac = sender.getsockname()[4]
        sender.send((arp_request if target.version == 4 else solicitation)(mac, source, target))

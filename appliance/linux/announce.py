"""Tells a link's hosts where our addresses are. The frames are plain Ethernet: the dataplane translates them."""

import socket
import struct
from collections.abc import Iterable
from ipaddress import IPv4Address, IPv6Address

from appliance.addresses import IPAddress

_ALL_NODES = IPv6Address("ff02::1")
_ROUTER_AND_OVERRIDE = 0xA000_0000


def gratuitous_arp(mac: bytes, address: IPv4Address) -> bytes:
    arp = struct.pack("!HHBBH6s4s6x4s", 1, 0x0800, 6, 4, 1, mac, address.packed, address.packed)
    return b"\xff" * 6 + mac + b"\x08\x06" + arp


def unsolicited_advertisement(mac: bytes, address: IPv6Address) -> bytes:
    body = struct.pack("!I16sBB6s", _ROUTER_AND_OVERRIDE, address.packed, 2, 1, mac)
    length, ends = 4 + len(body), address.packed + _ALL_NODES.packed
    covered = ends + struct.pack("!IIBBH", length, socket.IPPROTO_ICMPV6, 136, 0, 0) + body
    # The one's complement sum of 16-bit words is the remainder by 0xffff.
    checksum = -int.from_bytes(covered) % 0xFFFF
    ipv6 = struct.pack("!IHBB", 6 << 28, length, socket.IPPROTO_ICMPV6, 255) + ends
    return b"\x33\x33\0\0\0\1" + mac + b"\x86\xdd" + ipv6 + struct.pack("!BBH", 136, 0, checksum) + body


def announce(twin: str, addresses: Iterable[IPAddress]) -> None:
    with socket.socket(socket.AF_PACKET, socket.SOCK_RAW | socket.SOCK_NONBLOCK) as sender:
        sender.bind((twin, 0))
        mac = sender.getsockname()[4]
        for address in addresses:
            if isinstance(address, IPv4Address):
                sender.send(gratuitous_arp(mac, address))
            else:
                sender.send(unsolicited_advertisement(mac, address))

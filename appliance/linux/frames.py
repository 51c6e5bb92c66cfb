"""Builds Ethernet frames and sends them on a twin. The dataplane translates them if the link is InfiniBand."""

import socket
import struct
import threading
from collections.abc import Callable, Iterable
from functools import cached_property

from appliance.core.addresses import IPAddress
from appliance.core.packets import icmpv6_packet

_ETHERTYPES = {4: b"\x08\x00", 6: b"\x86\xdd"}
_ARP_REQUEST, _ARP_REPLY = 1, 2


class _Sender(threading.local):
    """Closing a packet socket blocks for milliseconds, so each thread keeps one for all twins."""

    @cached_property
    def socket(self) -> socket.socket:
        return socket.socket(socket.AF_PACKET, socket.SOCK_RAW | socket.SOCK_NONBLOCK)


_sender = _Sender()


def send(twin: str, make: Callable[[bytes], Iterable[bytes]]) -> None:
    """Sends the frames that `make` returns when it is given the twin's MAC."""
    _sender.socket.bind((twin, 0))
    for frame in make(_sender.socket.getsockname()[4]):
        _sender.socket.send(frame)


def to_group(mac: bytes, group: IPAddress, packet: bytes) -> bytes:
    prefix, bits = (0x0100_5E00_0000, 23) if group.version == 4 else (0x3333_0000_0000, 32)
    return (prefix | int(group) % (1 << bits)).to_bytes(6) + mac + _ETHERTYPES[group.version] + packet


def _arp(operation: int, mac: bytes, source: IPAddress, target_mac: bytes, target: IPAddress) -> bytes:
    """Returns an ARP frame without its destination MAC."""
    arp = struct.pack("!HHBBH6s4s6s4s", 1, 0x0800, 6, 4, operation, mac, source.packed, target_mac, target.packed)
    return mac + b"\x08\x06" + arp


def arp_request(mac: bytes, source: IPAddress, target: IPAddress) -> bytes:
    return b"\xff" * 6 + _arp(_ARP_REQUEST, mac, source, bytes(6), target)


def arp_reply(mac: bytes, source: IPAddress, target_mac: bytes, target: IPAddress) -> bytes:
    return target_mac + _arp(_ARP_REPLY, mac, source, target_mac, target)


def discovery(mac: bytes, source: IPAddress, group: IPAddress, kind: int, body: bytes) -> bytes:
    return to_group(mac, group, icmpv6_packet(source, group, kind, body, hop_limit=255))

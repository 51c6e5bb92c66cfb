"""Sends a gratuitous ARP from an IPoIB host, whether or not that host has the address."""

import ctypes
import socket
import struct
from collections.abc import Callable
from ipaddress import IPv4Address

from endpoints import open_socket

ARP = 0x0806
BROADCAST = bytes.fromhex("00ffffff ff12401bffff0000 00000000ffffffff")


def arp_asker(source: str, interface: str) -> Callable[[bytes, object, str], None]:
    open_socket(source, "::", socket.SOCK_DGRAM).close()  # This moves the thread into the namespace.
    sender = socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM)
    # Python's sockets take link-layer addresses of at most 8 bytes. IPoIB's have 20, so this calls libc directly.
    place = struct.pack("=H", socket.AF_PACKET) + struct.pack(">H", ARP)
    place += struct.pack("=iHBB", socket.if_nametoindex(interface), 0, 0, len(BROADCAST)) + BROADCAST
    send_to = ctypes.CDLL(None).sendto

    def ask(link_address: bytes, own: object, wanted: str) -> None:
        packet = struct.pack(">HHBBH", 32, 0x0800, 20, 4, 1) + link_address + IPv4Address(own).packed
        packet += bytes(20) + IPv4Address(wanted).packed
        send_to(sender.fileno(), packet, len(packet), 0, place, len(place))

    return ask


def run(source: str, interface: str, link_address: str, address: str) -> None:
    arp_asker(source, interface)(bytes.fromhex(link_address), address, address)

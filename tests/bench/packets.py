"""Builds the benchmark's packets. It avoids scapy's layers, which are too slow for 100,000 packets."""

import dataclasses
import struct
from ipaddress import IPv4Address, IPv6Address, ip_address
from socket import IPPROTO_TCP, IPPROTO_UDP

from scapy.utils import checksum

SYN, ACK = 0x02, 0x10
DONT_FRAGMENT = 0x4000
SERVER_PORT = 2049


def with_ipv4_checksum(packet):
    header = packet[:10] + bytes(2) + packet[12:20]
    return header[:10] + checksum(header).to_bytes(2) + packet[12:]


def source_of(packet):
    return ip_address(packet[12:16] if packet[0] >> 4 == 4 else packet[8:24])


def destination_of(packet):
    return ip_address(packet[16:20] if packet[0] >> 4 == 4 else packet[24:40])


def after_a_hop(packet):
    """Returns the packet as a router would forward it."""
    if packet[0] >> 4 == 6:
        return packet[:7] + bytes([packet[7] - 1]) + packet[8:]
    return with_ipv4_checksum(packet[:8] + bytes([packet[8] - 1]) + packet[9:])


def _packet(source, destination, protocol, header, size, flags=DONT_FRAGMENT):
    """Returns a packet of at least `size` bytes, with correct checksums and a payload of zeros."""
    addresses, place = source.packed + destination.packed, {IPPROTO_TCP: 16, IPPROTO_UDP: 6}[protocol]
    length = max(size - (20 if source.version == 4 else 40), len(header))
    total = checksum(addresses + struct.pack(">HH", protocol, length) + header)
    if protocol == IPPROTO_UDP:
        total = total or 0xFFFF
    payload = (header[:place] + total.to_bytes(2) + header[place + 2 :]).ljust(length, b"\0")
    if source.version == 6:
        return struct.pack(">IHBB", 6 << 28, length, protocol, 64) + addresses + payload
    return with_ipv4_checksum(struct.pack(">BxH2xHBB2x", 0x45, 20 + length, flags, 64, protocol) + addresses + payload)


@dataclasses.dataclass(frozen=True)
class Flow:
    """A client on InfiniBand talks to a server on Ethernet."""

    server: IPv4Address | IPv6Address
    client: IPv4Address | IPv6Address
    client_port: int
    server_port: int = SERVER_PORT

    def _ends(self, to_infiniband):
        order = 1 if to_infiniband else -1
        return (self.server, self.client)[::order], (self.server_port, self.client_port)[::order]

    def segment(self, to_infiniband, size=0, offset=0, flags=ACK, mss=None):
        addresses, ports = self._ends(to_infiniband)
        options = struct.pack(">BBH", 2, 4, mss) if mss else b""
        numbers = 0 if flags & SYN else 1 + offset, int(bool(flags & ACK))
        header = struct.pack(">HHIIBBH4x", *ports, *numbers, (5 + len(options) // 4) << 4, flags, 65535)
        return _packet(*addresses, IPPROTO_TCP, header + options, size)

    def datagram(self, to_infiniband, size=46, flags=DONT_FRAGMENT):
        """The default size is that of the IP packet in a 64-byte frame. IPv6 needs two bytes more."""
        addresses, ports = self._ends(to_infiniband)
        length = max(size - (20 if self.client.version == 4 else 40), 8)
        return _packet(*addresses, IPPROTO_UDP, struct.pack(">HHH2x", *ports, length), size, flags)

"""Builds and parses IP packets as immutable values.

Scapy is not used here, because it is too slow for thousands of packets, and takes a minute to import in a guest.
"""

import struct
from dataclasses import dataclass, field, replace
from ipaddress import ip_address

ICMP, TCP, UDP, ICMPV6 = 1, 6, 17, 58
SYN, RST, ACK = 0x02, 0x04, 0x10
# Each of these maps an IP version to an ICMP type and code.
ECHO = {4: (8, 0), 6: (128, 0)}
ECHO_REPLY = {4: (0, 0), 6: (129, 0)}
TOO_BIG = {4: (3, 4), 6: (2, 0)}
TIME_EXCEEDED = {4: (11, 0), 6: (3, 0)}
PORT_UNREACHABLE = {4: (3, 3), 6: (1, 4)}


def checksum(data):
    return (-int.from_bytes(data + bytes(len(data) % 2)) % 0xFFFF).to_bytes(2)


@dataclass(frozen=True)
class Packet:
    source: str
    destination: str
    protocol: int = UDP  # ICMP also stands for ICMPv6 here.
    source_port: int = 5000  # In ICMP this is the first half of the second word, such as an echo's identifier.
    port: int = 6000  # In ICMP this is the second half of that word, such as an MTU.
    flags: int = 0  # TCP flags
    sequence: int = field(default=0, repr=False)
    acknowledged: int = field(default=0, repr=False)
    kind: tuple[int, int] | None = None  # ICMP's type and code
    ttl: int = 64
    label: int = field(default=0, repr=False)
    payload: bytes = field(default=b"", repr=False)

    @property
    def version(self):
        return 6 if ":" in self.source else 4

    @property
    def is_error(self):
        return self.protocol == ICMP and (self.kind[0] in {3, 11} if self.version == 4 else self.kind[0] < 128)

    def answer(self):
        """Returns the packet that the receiver would send back."""
        ends = {"source": self.destination, "destination": self.source, "ttl": 64, "payload": b""}
        if self.protocol == ICMP:
            return replace(self, **ends, kind=ECHO_REPLY[self.version])
        numbers = {
            "sequence": self.acknowledged,
            "acknowledged": self.sequence + len(self.payload) + (self.flags >> 1 & 1),
        }
        flags = ACK | SYN * (self.flags == SYN) if self.protocol == TCP else 0
        return replace(self, **ends, **numbers, source_port=self.port, port=self.source_port, flags=flags)

    def error(self, kind, router, mtu=0):
        """Returns the ICMP error with which a router would answer this packet."""
        return Packet(router, self.source, ICMP, 0, mtu, kind=kind[self.version], payload=bytes(self)[:500])

    def __bytes__(self):
        addresses = ip_address(self.source).packed + ip_address(self.destination).packed
        protocol = ICMPV6 if (self.protocol, self.version) == (ICMP, 6) else self.protocol
        ports = struct.pack("!HH", self.source_port, self.port)
        if protocol == TCP:
            numbers = struct.pack("!IIBBH", self.sequence, self.acknowledged, 0x50, self.flags, 65535)
            before, after = ports + numbers, bytes(2)
        elif protocol == UDP:
            before, after = ports + (8 + len(self.payload)).to_bytes(2), b""
        else:
            before, after = bytes(self.kind), ports
        body = before + bytes(2) + after + self.payload
        pseudo = b"" if protocol == ICMP else addresses + struct.pack("!HH", protocol, len(body))
        body = before + checksum(pseudo + body).replace(bytes(2), b"\xff\xff") + after + self.payload
        if self.version == 6:
            return struct.pack("!IHBB", 6 << 28 | self.label, len(body), protocol, self.ttl) + addresses + body
        header = struct.pack("!BxHHHBB", 0x45, 20 + len(body), 0, 0x4000, self.ttl, protocol)
        return header + checksum(header + addresses) + addresses + body


def parse(data, is_whole=True):
    """Parses a TCP, UDP or ICMP packet, and returns None for any other.

    It asserts that the checksums are right. The transport checksum is skipped if the packet is not whole.
    """
    if data[0] >> 4 == 4:
        start, end, protocol, ttl, label, addresses = 4 * (data[0] & 15), data[2:4], data[9], data[8], 0, data[12:20]
        assert checksum(data[:start]) == bytes(2), "the IPv4 header's checksum is wrong"
        body = data[start : int.from_bytes(end)]
    else:
        protocol, ttl, label, addresses = data[6], data[7], int.from_bytes(data[:4]) % 2**20, data[8:40]
        body = data[40 : 40 + int.from_bytes(data[4:6])]
    if protocol not in {ICMP, TCP, UDP, ICMPV6}:
        return None
    pseudo = b"" if protocol == ICMP else addresses + struct.pack("!HH", protocol, len(body))
    assert not is_whole or checksum(pseudo + body) == bytes(2), "the checksum is wrong"
    ends = str(ip_address(addresses[: len(addresses) // 2])), str(ip_address(addresses[len(addresses) // 2 :]))
    if protocol == TCP:
        *words, size, flags = struct.unpack_from("!HHIIBB", body)
        return Packet(*ends, TCP, *words[:2], flags, *words[2:], None, ttl, label, body[size >> 2 :])
    if protocol == UDP:
        return Packet(*ends, UDP, *struct.unpack_from("!HH", body), ttl=ttl, label=label, payload=body[8:])
    words = struct.unpack_from("!4xHH", body)
    return Packet(*ends, ICMP, *words, kind=(body[0], body[1]), ttl=ttl, label=label, payload=body[8:])


def tcp(source, destination, port=22, source_port=40000, flags=SYN):
    return Packet(source, destination, TCP, source_port, port, flags, sequence=1000)


def udp(source, destination, port=6000, source_port=5000, **more):
    return Packet(source, destination, UDP, source_port, port, **more)


def ping(source, destination, identifier=7, **more):
    return Packet(source, destination, ICMP, identifier, 1, kind=ECHO[6 if ":" in source else 4], **more)

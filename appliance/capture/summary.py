"""Describes a frame in one line. Any bytes are accepted, even a truncated or malformed frame."""

import struct
from dataclasses import dataclass
from ipaddress import ip_address

from appliance.capture.records import ETHERNET_HEADER
from appliance.core.addresses import IPAddress

_IPV4, _ARP, _IPV6 = 0x0800, 0x0806, 0x86DD
_ICMP, _TCP, _UDP, _FRAGMENT, _ICMPV6 = 1, 6, 17, 44, 58
_OPTION_HEADERS = {0, 43, 60}
_TCP_FLAGS = {0x02: "SYN", 0x01: "FIN", 0x04: "RST", 0x10: "ACK"}
_MESSAGES = {
    _ICMP: {0: "echo reply", 3: "unreachable", 8: "echo request", 11: "time exceeded"},
    _ICMPV6: {
        1: "unreachable",
        2: "too-big",
        3: "time exceeded",
        128: "echo request",
        129: "echo reply",
        135: "neighbour solicitation",
        136: "neighbour advertisement",
    },
}


@dataclass(frozen=True, slots=True)
class Ends:
    """Who sent a packet to whom. The destination of ARP is the address that it asks for, or answers to."""

    source: IPAddress
    destination: IPAddress
    protocol: str
    text: str
    ports: tuple[int, int] | None = None


def framed(packet: bytes) -> bytes:
    """Puts an IP packet into an Ethernet frame whose MACs are zero."""
    return bytes(ETHERNET_HEADER - 2) + (_IPV4 if packet and packet[0] >> 4 == 4 else _IPV6).to_bytes(2) + packet


def _ethertype(frame: bytes) -> int:
    return int.from_bytes(frame[ETHERNET_HEADER - 2 : ETHERNET_HEADER])


def ends_of(frame: bytes) -> Ends | None:
    """Returns None unless the frame has the addresses of IP or ARP."""
    read = {_IPV4: _ipv4, _IPV6: _ipv6, _ARP: _arp}.get(_ethertype(frame))
    try:
        return read(frame[ETHERNET_HEADER:]) if read else None
    except (struct.error, IndexError):
        return None


def summarise(frame: bytes) -> str:
    if ends := ends_of(frame):
        return ends.text
    return f"EtherType {_ethertype(frame):#06x}" + ", cut short" * (_ethertype(frame) in {_IPV4, _IPV6, _ARP})


def _arp(packet: bytes) -> Ends:
    operation, *addresses = struct.unpack_from(f"!6xH{packet[4]}x4s{packet[4]}x4s", packet)
    sender, target = map(ip_address, addresses)
    text = f"ARP from {sender}: who has {target}?" if operation == 1 else f"ARP reply from {sender} to {target}"
    return Ends(sender, target, "arp", text)


def _ipv4(packet: bytes) -> Ends:
    first, fragment, protocol, source, destination = struct.unpack_from("!B5xHxB2x4s4s", packet)
    payload = b"" if fragment & 0x1FFF else packet[4 * (first & 0xF) :]
    marks = ", fragment" if fragment & 0x3FFF else ", DF" if fragment & 0x4000 else ""
    return _ip(ip_address(source), ip_address(destination), protocol, payload, marks)


def _ipv6(packet: bytes) -> Ends:
    protocol, source, destination = struct.unpack_from("!6xBx16s16s", packet)
    rest, marks = packet[40:], ""
    while protocol in _OPTION_HEADERS and rest[1:]:
        protocol, rest = rest[0], rest[8 * rest[1] + 8 :]
    if protocol == _FRAGMENT and rest:
        protocol, rest, marks = rest[0], b"" if int.from_bytes(rest[2:4]) >= 8 else rest[8:], ", fragment"
    return _ip(ip_address(source), ip_address(destination), protocol, rest, marks)


def _ip(source: IPAddress, destination: IPAddress, protocol: int, payload: bytes, marks: str) -> Ends:
    name = {_ICMP: "ICMP", _ICMPV6: "ICMP", _TCP: "TCP", _UDP: "UDP"}.get(protocol)
    words, ports = [name or f"protocol {protocol}"], None
    if protocol in _MESSAGES and payload:
        is_too_big = protocol == _ICMP and payload[:2] == b"\3\4"
        words.append("too-big" if is_too_big else _MESSAGES[protocol].get(payload[0], f"type {payload[0]}"))
    elif protocol in {_TCP, _UDP} and payload[3:]:
        ports, flags = struct.unpack_from("!HH", payload), int.from_bytes(payload[13:14]) * (protocol == _TCP)
        words += ["{} > {}".format(*ports), *(word for bit, word in _TCP_FLAGS.items() if flags & bit)]
    text = f"{source} > {destination} {' '.join(words)}{marks}"
    return Ends(source, destination, (name or str(protocol)).lower(), text, ports)

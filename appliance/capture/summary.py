"""Describes a frame in one line. Any bytes are accepted, even a truncated or malformed frame."""

import struct
from ipaddress import ip_address

from appliance.capture.records import ETHERNET_HEADER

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


def summarise(frame: bytes) -> str:
    ethertype, packet = int.from_bytes(frame[ETHERNET_HEADER - 2 : ETHERNET_HEADER]), frame[ETHERNET_HEADER:]
    describe = {_IPV4: _ipv4, _IPV6: _ipv6, _ARP: _arp}.get(ethertype)
    try:
        return describe(packet) if describe else f"EtherType {ethertype:#06x}"
    except (struct.error, IndexError):
        return f"EtherType {ethertype:#06x}, cut short"


def _arp(packet: bytes) -> str:
    operation, sender, target = struct.unpack_from(f"!6xH{packet[4]}x4s{packet[4]}x4s", packet)
    if operation == 1:
        return f"ARP from {ip_address(sender)}: who has {ip_address(target)}?"
    return f"ARP reply from {ip_address(sender)} to {ip_address(target)}"


def _ipv4(packet: bytes) -> str:
    first, fragment, protocol, source, destination = struct.unpack_from("!B5xHxB2x4s4s", packet)
    payload = None if fragment & 0x1FFF else packet[4 * (first & 0xF) :]
    marks = ", fragment" if fragment & 0x3FFF else ", DF" if fragment & 0x4000 else ""
    return f"{ip_address(source)} > {ip_address(destination)} {_payload(protocol, payload)}{marks}"


def _ipv6(packet: bytes) -> str:
    protocol, source, destination = struct.unpack_from("!6xBx16s16s", packet)
    rest, marks, is_later = packet[40:], "", False
    while protocol in _OPTION_HEADERS:
        protocol, rest = rest[0], rest[8 * rest[1] + 8 :]
    if protocol == _FRAGMENT:
        protocol, is_later, rest, marks = rest[0], int.from_bytes(rest[2:4]) >= 8, rest[8:], ", fragment"
    return f"{ip_address(source)} > {ip_address(destination)} {_payload(protocol, None if is_later else rest)}{marks}"


def _payload(protocol: int, payload: bytes | None) -> str:
    name = {_ICMP: "ICMP", _ICMPV6: "ICMP", _TCP: "TCP", _UDP: "UDP"}.get(protocol, f"protocol {protocol}")
    if not payload:
        return name
    if protocol in _MESSAGES:
        is_too_big = protocol == _ICMP and payload[:2] == b"\3\4"
        return f"{name} {'too-big' if is_too_big else _MESSAGES[protocol].get(payload[0], f'type {payload[0]}')}"
    if protocol not in {_TCP, _UDP}:
        return name
    flags = [word for bit, word in _TCP_FLAGS.items() if protocol == _TCP and payload[13] & bit]
    return " ".join([name, "{} > {}".format(*struct.unpack_from("!HH", payload)), *flags])

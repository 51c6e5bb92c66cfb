"""Builds packets for the tests and checks them. Scapy does both, so the tests cannot share the dataplane's mistakes."""

import functools
import random
import socket

from scapy.layers.inet import ICMP, IP, TCP, UDP, in4_chksum
from scapy.layers.inet6 import (
    IPv6,
    _ICMPv6,
    in6_chksum,
)
from scapy.packet import Raw
from scapy.utils import checksum

HOST = {4: "192.0.2.10", 6: "2001:db8:e::10"}
PEER = {4: "198.51.100.11", 6: "2001:db8:b::11"}
GATEWAY_ETHERNET = {4: "192.0.2.1", 6: "2001:db8:e::1"}
GATEWAY_INFINIBAND = {4: "198.51.100.1", 6: "2001:db8:b::1"}
HEADER = {4: 20, 6: 40}
EVERYONE = "ff:ff:ff:ff:ff:ff"
ARP_TYPE = b"\x08\x06"


def mac_bytes(mac):
    return bytes.fromhex(mac.replace(":", ""))


def ethertype_of(packet):
    return b"\x86\xdd" if bytes(packet)[0] >> 4 == 6 else b"\x08\x00"


def parse(data):
    return IPv6(data) if data[0] >> 4 == 6 else IP(data)


@functools.lru_cache(256)
def parsed(data):
    """Parses a packet and caches the result, because several checks read the same one. Callers must not change it."""
    return parse(data)


def noise(size):
    return random.Random(size).randbytes(size)


def ip(family, source, destination, **fields):
    """Returns an IP header. An IPv4 header has DF set, unless `flags` says otherwise."""
    if family == 6:
        return IPv6(src=source, dst=destination, **fields)
    return IP(src=source, dst=destination, **{"flags": "DF", **fields})


def to_peer(family, **fields):
    return ip(family, HOST[family], PEER[family], **fields)


def to_host(family, **fields):
    return ip(family, PEER[family], HOST[family], **fields)


def filled(headers, size):
    """Adds as much payload as makes the packet `size` bytes long."""
    return headers / Raw(noise(size - len(headers)))


def udp(header, size=100, number=0):
    return filled(header / UDP(sport=40000, dport=41000 + number), size)


def after_a_hop(packet):
    """Returns the packet as a router must forward it, with its TTL or hop limit one lower."""
    return _after_a_hop(bytes(packet))


@functools.lru_cache(256)
def _after_a_hop(data):
    routed = parse(data)
    if routed.version == 6:
        routed.hlim -= 1
    else:
        routed.ttl -= 1
        del routed.chksum
    return bytes(routed)


def checksums_are_right(data):
    """Checks the IPv4 header's checksum and, except in an IPv4 fragment, that of the first TCP, UDP or ICMP header."""
    packet = parsed(bytes(data))
    if packet.version == 4 and checksum(data[: 4 * packet.ihl]) != 0:
        return False
    if packet.version == 4 and (packet.frag or packet.flags.MF):
        return True
    layer = next(layer for layer in packet.iterpayloads() if isinstance(layer, TCP | UDP | ICMP | _ICMPv6))
    if isinstance(layer, ICMP):
        return checksum(layer.original) == 0
    protocol = {TCP: socket.IPPROTO_TCP, UDP: socket.IPPROTO_UDP}.get(type(layer), socket.IPPROTO_ICMPV6)
    return (in4_chksum if packet.version == 4 else in6_chksum)(protocol, layer.underlayer, layer.original) == 0


def mss_of(data):
    return dict(parse(data)[TCP].options).get("MSS")


def payload_of(data):
    return bytes(parsed(bytes(data))[TCP].payload)


def too_big_mtu(data):
    """Checks that the packet is an ICMP "too big" error, and returns the MTU that it reports."""
    packet = parse(data)
    assert checksums_are_right(data)
    if packet.version == 6:
        assert (packet.payload.type, packet.payload.code) == (2, 0)
        return packet.payload.mtu
    assert (packet[ICMP].type, packet[ICMP].code) == (3, 4)
    return packet[ICMP].nexthopmtu


def nd_option(kind, address):
    return Raw(bytes([kind, 3, 0, 0]) + address)

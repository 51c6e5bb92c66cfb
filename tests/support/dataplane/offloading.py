"""Builds frames whose checksum or segmentation the sender has left to its NIC.

Each frame follows a virtio header, in which a hypervisor says what work is left to do.
"""

import socket
import struct

from scapy.layers.inet import IP, TCP, UDP, IPOption_Router_Alert, in4_pseudoheader
from scapy.layers.inet6 import IPv6, IPv6ExtHdrDestOpt, IPv6ExtHdrRouting, in6_pseudoheader
from scapy.layers.l2 import GRE, Ether
from scapy.layers.sctp import SCTP
from scapy.layers.vxlan import VXLAN
from scapy.utils import checksum

from tests.support.dataplane.network import HOST_MAC
from tests.support.dataplane.packets import to_peer

NEEDS_CHECKSUM = 1
TCP_IPV4, TCP_IPV6, UDP_SEGMENTS, CLASSIC_ECN = 1, 4, 5, 0x80
CHECKSUM_OFFSETS = {TCP: 16, UDP: 6, SCTP: 8}


def virtio_header(flags=0, kind=0, step=0, start=0, offset=0):
    """Returns the bytes of a `struct virtio_net_hdr`."""
    return struct.pack("=BBHHHH", flags, kind, 0, step, start, offset)


def pseudo_sum(layer):
    protocol = socket.IPPROTO_TCP if isinstance(layer, TCP) else socket.IPPROTO_UDP
    header = layer.underlayer
    pseudo_header = in4_pseudoheader if isinstance(header, IP) else in6_pseudoheader
    return ~checksum(bytes(pseudo_header(protocol, header, len(layer)))) & 0xFFFF


def unfinished(frame, step=0, ecn=0):
    """Returns the frame behind a virtio header, with its innermost checksum left for the NIC to finish.

    If `step` gives a segment size, the segmentation and any tunnel's UDP checksum are left to the NIC too.
    """
    data = bytearray(bytes(frame))
    layers = list(Ether(bytes(data)).iterpayloads())
    transports = [layer for layer in layers if type(layer) in CHECKSUM_OFFSETS]
    inner = transports[-1]
    for layer in transports if step else [inner]:
        field = len(data) - len(layer) + CHECKSUM_OFFSETS[type(layer)]
        if isinstance(layer, SCTP):
            data[field : field + 4] = bytes(4)
        elif layer is inner or layer.chksum:
            data[field : field + 2] = pseudo_sum(layer).to_bytes(2)
    is_ipv6 = isinstance([layer for layer in layers if isinstance(layer, IP | IPv6)][-1], IPv6)
    kind = UDP_SEGMENTS if isinstance(inner, UDP) else TCP_IPV6 if is_ipv6 else TCP_IPV4
    start = len(data) - len(inner)
    return virtio_header(NEEDS_CHECKSUM, kind | ecn if step else 0, step, start, CHECKSUM_OFFSETS[type(inner)]) + data


def envelopes(family, number=0):
    """Returns the stacks of headers that may come before a transport header, such as IP options and tunnels.

    `number` is the index of a segment, and is added to each IPv4 ID.
    """
    own = {"id": 65534 + number & 0xFFFF} if family == 4 else {}
    outer = to_peer(family, **own)
    inner = [IP(src="203.0.113.1", dst="203.0.113.2", id=7 + number), IPv6(src="2001:db8:f::1", dst="2001:db8:f::2")]
    vxlan = VXLAN(flags=8) / Ether(src=HOST_MAC, dst=HOST_MAC)
    tunnels = [
        outer,
        outer / GRE(),
        outer / GRE(chksum_present=1, key_present=1),
        outer / UDP(sport=40000, dport=4789) / vxlan,
        outer / UDP(sport=40000, dport=4789, chksum=0) / vxlan,
    ]
    if family == 4:
        longer = [to_peer(4, options=[IPOption_Router_Alert()], **own)]
    else:
        longer = [outer / IPv6ExtHdrDestOpt(), outer / IPv6ExtHdrRouting(addresses=["2001:db8:f::1"])]
    return [outer, *longer, *(tunnel / header for tunnel in tunnels for header in inner)]

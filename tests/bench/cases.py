"""Defines the benchmark's cases: the packets that each one offers, and the packets that must come out."""

import dataclasses
import enum
import functools
import itertools
import random
import struct
from ipaddress import ip_address

from scapy.layers.inet import TCP, UDP
from scapy.packet import Raw
from scapy.utils import checksum

from tests.support.dataplane.packets import checksums_are_right, ip

from .load import STAMP_OFFSET, TEMPLATE_MAX
from .tables import FIRST_PEER, HOST, PUBLIC, Tables

SMALLEST = (46,)  # This is the IP packet in a 64-byte frame. UDP over IPv6 needs two bytes more.
IMIX = (46,) * 7 + (576,) * 4 + (1500,)
SMALL_MTU, MSS, JUMBO = 2044, 2004, 9000
PIECES = 5  # A jumbo packet is split into this many packets at the small MTU.
RANDOM_DESTINATIONS = 65536
GROUP = ip_address("233.252.0.1")


class HostRoute(enum.Enum):
    ROUTED, BRIDGED, MULTICAST, TRANSLATED = range(4)


class Work(enum.Enum):
    FORWARD, CLAMP, CUT, MERGE, FRAGMENT = range(5)


def padded(headers, size):
    return bytes(headers / Raw(bytes(max(size - len(headers), 0))))


def with_ipv4_checksum(packet):
    header = packet[:10] + bytes(2) + packet[12:20]
    return header[:10] + checksum(header).to_bytes(2) + packet[12:]


def destination_of(packet):
    return ip_address(packet[16:20] if packet[0] >> 4 == 4 else packet[24:40])


def readdressed(packet, destination):
    if destination.version == 6:
        return packet[:24] + destination.packed + packet[40:]
    return with_ipv4_checksum(packet[:16] + destination.packed + packet[20:])


def flow_packet(source, destination, ports):
    """Returns the smallest UDP packet between these addresses and ports, with a correct checksum."""
    addresses, size = ip_address(source).packed + ip_address(destination).packed, SMALLEST[0]
    header = struct.pack(">HHH", *ports, size - 20)
    udp_checksum = checksum(addresses + struct.pack(">HH", 17, size - 20) + header) or 0xFFFF
    start = struct.pack(">BxH2xHBB2x", 0x45, size, 0x4000, 64, 17)
    return with_ipv4_checksum(start + addresses + header + udp_checksum.to_bytes(2)).ljust(size, b"\0")


def after_a_hop(packet):
    """Returns the packet as a router would forward it. It avoids scapy, which is too slow for 60,000 packets."""
    if packet[0] >> 4 == 6:
        return packet[:7] + bytes([packet[7] - 1]) + packet[8:]
    return with_ipv4_checksum(packet[:8] + bytes([packet[8] - 1]) + packet[9:])


@dataclasses.dataclass(frozen=True)
class Case:
    detail: str
    to_infiniband: bool = True
    transport: str = "UD"
    family: int = 4
    sizes: tuple[int, ...] = SMALLEST
    tables: Tables = dataclasses.field(default_factory=Tables)
    work: Work = Work.FORWARD
    workers: int = 1
    way: HostRoute = HostRoute.ROUTED
    flows: int = 0

    @property
    def name(self):
        way = f"Ethernet>{self.transport}" if self.to_infiniband else f"{self.transport}>Ethernet"
        return f"{way} IPv{self.family} {self.detail}"

    @functools.cached_property
    def peers_by_destination(self):
        return self.tables.destinations(self.family)

    @functools.cached_property
    def routed(self):
        """Returns the case that the other programs run instead, because they do no bridging, NAT or multicast."""
        return self if self.way is HostRoute.ROUTED else dataclasses.replace(self, way=HostRoute.ROUTED)

    def header(self, to_infiniband, **fields):
        ends = HOST[self.family], str(FIRST_PEER[self.family])
        return ip(self.family, *(ends if to_infiniband else reversed(ends)), **fields)

    def _flow_packet(self, ports, has_crossed):
        """Returns a flow's packet as it looks before or after it has crossed the gateway.

        NAT keeps the port of the host on InfiniBand, so the ports are the same on both sides.
        """
        is_hidden = self.way is HostRoute.TRANSLATED and has_crossed != self.to_infiniband
        ends = HOST[4], PUBLIC if is_hidden else FIRST_PEER[4]
        return flow_packet(*(ends if self.to_infiniband else reversed(ends)), ports)

    def _packets_of_flows(self):
        """Returns one round of packets in a random order, in which each flow occurs at least once."""
        ports = [(10_000 + number % 50_000, 9 + number // 50_000) for number in range(self.flows)]
        packets = [self._flow_packet(each[::-1] if self.to_infiniband else each, False) for each in ports]
        chance = random.Random(0)
        return chance.sample(packets + chance.choices(packets, k=TEMPLATE_MAX - self.flows), TEMPLATE_MAX)

    @functools.cached_property
    def packets(self):
        if self.flows:
            return self._packets_of_flows()
        header = self.header(self.to_infiniband, **({"flags": 0} if self.work is Work.FRAGMENT else {}))
        if self.work is Work.CLAMP:
            return [bytes(header / TCP(flags="S", options=[("MSS", 8960)]))]
        if self.work is Work.CUT:
            return [padded(header / TCP(flags="A"), JUMBO)]
        if self.work is Work.MERGE:
            return [padded(header / TCP(flags="A", sport=80, dport=20, seq=MSS * n), SMALL_MTU) for n in range(64)]

        chance = random.Random(0)
        packets = [padded(header / UDP(sport=9, dport=9, chksum=0), size) for size in self.sizes]
        if self.way is HostRoute.MULTICAST:
            return [readdressed(packet, GROUP) for packet in packets]
        if len(self.peers_by_destination) > 1:
            destinations = chance.choices(list(self.peers_by_destination), k=RANDOM_DESTINATIONS)
            return [readdressed(packets[0], destination) for destination in destinations]
        return chance.choices(packets, k=1024) if len(packets) > 1 else packets

    def rate(self, outflow):
        """Returns how many million packets went in each second, as calculated from what came out."""
        if self.work is Work.MERGE:
            return (outflow.bytes_per_second - (SMALL_MTU - MSS) * outflow.packets_per_second) / MSS / 1e6
        return outflow.packets_per_second / (PIECES if self.work in {Work.CUT, Work.FRAGMENT} else 1) / 1e6

    @functools.cached_property
    def _by_destination_and_size(self):
        return {(destination_of(packet), len(packet)): packet for packet in self.packets}

    def is_right(self, packet, forward):
        """Returns whether a packet that came out is correct.

        `forward` is a function that returns what the contender should make of a packet that it forwards whole.
        """
        if self.work in {Work.CUT, Work.FRAGMENT}:
            last = {Work.CUT: 984, Work.FRAGMENT: 904}[self.work]
            return len(packet) in {SMALL_MTU, last} and checksums_are_right(packet)
        if self.work is Work.MERGE:
            return len(packet) <= JUMBO and (len(packet) - 40) % MSS == 0 and checksums_are_right(packet)
        if self.flows:
            return packet == forward(self._flow_packet(struct.unpack_from(">HH", packet, 20), True))
        offered = self._by_destination_and_size.get((destination_of(packet), len(packet)))
        return offered is not None and packet[:STAMP_OFFSET] == forward(offered)[:STAMP_OFFSET]


def each_way(detail, transports, families, sizes):
    choices = itertools.product((True, False), transports, families)
    return [Case(detail, *choice, sizes) for choice in choices]


LARGE = Tables(peers=10_000, routes=60_000)
CUTTING = Case("cut 9000 to 2044", work=Work.CUT)
CASES = [
    *each_way("64", ("UD", "RC"), (4, 6), SMALLEST),
    *each_way("2044", ("UD", "RC"), (4, 6), (SMALL_MTU,)),
    *each_way("IMIX", ("UD", "RC"), (4,), IMIX),
    *each_way("4092", ("UD",), (4,), (4092,)),
    *each_way("9000", ("RC",), (4,), (JUMBO,)),
    *(
        Case(f"64, {way.name.lower()}", to_infiniband, way=way)
        for way in (HostRoute.BRIDGED, HostRoute.MULTICAST)
        for to_infiniband in (True, False)
    ),
    *(
        Case("64, NAT, 100k flows", to_infiniband, way=HostRoute.TRANSLATED, flows=100_000)
        for to_infiniband in (False, True)
    ),
    Case("all SYNs", work=Work.CLAMP),
    CUTTING,
    Case("merge 2044 to 9000", to_infiniband=False, work=Work.MERGE),
    Case("fragment 9000", sizes=(JUMBO,), work=Work.FRAGMENT),
    Case("64, two workers", workers=2),
    dataclasses.replace(CUTTING, detail="cut, two workers", workers=2),
    Case("10k peers", tables=Tables(peers=10_000)),
    Case("60k routes", tables=Tables(routes=60_000)),
    *(Case("10k peers 60k routes", family=family, tables=LARGE) for family in (4, 6)),
]

"""Defines the benchmark's cases: the packets that each one offers, and the packets that must come out."""

import dataclasses
import enum
import functools
import random

from tests.support.dataplane.packets import checksums_are_right

from .load import STAMP_OFFSET, TEMPLATE_MAX
from .packets import SYN, Flow, destination_of, source_of
from .tables import FAR_HOSTS, GROUP, HOST, PUBLIC, Tables

SMALL_MTU, MSS, JUMBO, HEADERS = 2044, 2004, 9000, 40
PIECES = 5  # A jumbo packet is split into this many packets at the small MTU.
CYCLE, SEGMENT_CYCLE = 65536, 4096  # The load repeats itself after this many packets.


class Traffic(enum.StrEnum):
    """A cluster's traffic is TCP among many hosts. Datagrams are the smallest UDP packets."""

    CLUSTER, DATAGRAMS = "cluster", "datagrams"


class Setting(enum.Enum):
    PLAIN, BRIDGE, MULTICAST, NAT, FIREWALL, TRANSLATE, ONE_ROUTER, TWO_ROUTERS, VLAN, VRFS = range(10)


class Work(enum.Enum):
    FORWARD, CLAMP, CUT, MERGE, FRAGMENT = range(5)


class Change(enum.Enum):
    ROUTES, PATHS = range(2)


@dataclasses.dataclass(frozen=True)
class Case:
    detail: str
    to_infiniband: bool = True
    transport: str = "UD"
    family: int = 4
    traffic: Traffic = Traffic.CLUSTER
    tables: Tables = Tables(peers=1000)
    flow_count: int = 8000
    setting: Setting = Setting.PLAIN
    work: Work = Work.FORWARD
    change: Change | None = None
    workers: int = 1
    vrfs: int = 8  # Under Setting.VRFS, the peers are dealt to this many.
    is_against_one_vrf: bool = False
    train: int = 1  # A flow sends this many packets in a row, as a sender with TSO does.
    is_cold: bool = False  # The payload is not in the cache, as when a real adapter has written it.

    @property
    def name(self):
        way = f"Ethernet>{self.transport}" if self.to_infiniband else f"{self.transport}>Ethernet"
        return f"{way} IPv{self.family} {self.detail}"

    @functools.cached_property
    def plain(self):
        """Returns the case that the other programs run, which only route. rte_gro is given a single flow."""
        if self.work is Work.MERGE:
            return dataclasses.replace(self, flow_count=1)
        if self.setting in {Setting.NAT, Setting.MULTICAST}:
            return dataclasses.replace(self, setting=Setting.PLAIN)
        return self

    @functools.cached_property
    def peers_by_destination(self):
        return self.tables.destinations(self.family)

    def peer_of(self, packet):
        """Returns the number of the peer that sends or receives the packet, or 0 if it names none."""
        return self.peers_by_destination.get((destination_of if self.to_infiniband else source_of)(packet), 0)

    @functools.cached_property
    def flows(self):
        clients = list(self.peers_by_destination)
        servers = FAR_HOSTS if self.setting in {Setting.ONE_ROUTER, Setting.TWO_ROUTERS} else [HOST[self.family]]
        return [
            Flow(servers[n % len(servers)], clients[n % len(clients)], 10_000 + n % 50_000, 2049 + n // 50_000)
            for n in range(self.flow_count)
        ]

    def as_seen(self, flow, on_ethernet, to_infiniband):
        """Returns the flow with the addresses that its packets have on that side. NAT keeps the ports."""
        if self.setting is Setting.MULTICAST:
            return dataclasses.replace(flow, **{"client" if to_infiniband else "server": GROUP})
        return dataclasses.replace(flow, client=PUBLIC) if self.setting is Setting.NAT and on_ethernet else flow

    def _kinds(self, on_ethernet):
        """Returns each different packet of the load, as it looks on that side of the gateway."""
        way = self.to_infiniband
        flows = [self.as_seen(flow, on_ethernet, way) for flow in self.flows]
        if self.work is Work.CLAMP:
            return [flow.segment(way, flags=SYN, mss=JUMBO - HEADERS) for flow in flows]
        if self.work is Work.FRAGMENT:
            return [flow.datagram(way, JUMBO, flags=0) for flow in flows]
        if self.work in {Work.CUT, Work.MERGE}:
            size, turns = JUMBO if self.work is Work.CUT else SMALL_MTU, range(SEGMENT_CYCLE // len(flows))
            return [flow.segment(way, size, (size - HEADERS) * turn) for turn in turns for flow in flows]
        if self.traffic is Traffic.DATAGRAMS:
            return [flow.datagram(way) for flow in flows]
        # Two flows in three carry data this way, so one packet in three is an acknowledgement.
        return [flow.segment(way, SMALL_MTU if number % 3 else 0) for number, flow in enumerate(flows)]

    @functools.cached_property
    def packets(self):
        """Returns one cycle of the load. Flows that are cut or merged take turns, and others come in random order."""
        kinds = self._kinds(self.to_infiniband)
        if len(kinds) == 1 or self.work in {Work.CUT, Work.MERGE}:
            return kinds
        chance, count = random.Random(0), CYCLE if len(kinds) <= CYCLE else TEMPLATE_MAX
        count //= self.train
        drawn = chance.sample(kinds + chance.choices(kinds, k=max(0, count - len(kinds))), count)
        return [packet for packet in drawn for _ in range(self.train)]

    def rate(self, outflow):
        """Returns how many million packets went in each second, as calculated from what came out."""
        if self.work is Work.MERGE:
            return (outflow.bytes_per_second - HEADERS * outflow.packets_per_second) / MSS / 1e6
        return outflow.packets_per_second / (PIECES if self.work in {Work.CUT, Work.FRAGMENT} else 1) / 1e6

    def _key(self, packet):
        return packet[12:24] if self.family == 4 else packet[8:44]

    @functools.cached_property
    def _expected(self):
        return {self._key(packet): packet for packet in self._kinds(not self.to_infiniband)}

    def is_right(self, packet, forward):
        """Returns whether a packet that came out is correct.

        `forward` is a function that returns what the contender should make of a packet that it forwards whole.
        """
        if self.work in {Work.CUT, Work.FRAGMENT}:
            last = {Work.CUT: 984, Work.FRAGMENT: 904}[self.work]
            return len(packet) in {SMALL_MTU, last} and checksums_are_right(packet)
        if self.work is Work.MERGE:
            return len(packet) <= JUMBO and (len(packet) - HEADERS) % MSS == 0 and checksums_are_right(packet)
        expected = self._expected.get(self._key(packet), b"")
        return len(packet) == len(expected) and packet[:STAMP_OFFSET] == forward(expected)[:STAMP_OFFSET]


def each_way(detail, **fields):
    return [Case(detail, to_infiniband, **fields) for to_infiniband in (True, False)]


ONE_FLOW = {"traffic": Traffic.DATAGRAMS, "tables": Tables(), "flow_count": 1}
LARGE = {"tables": Tables(peers=10_000, routes=60_000), "flow_count": 60_000}
CHANGING = {"tables": Tables(peers=10_000), "flow_count": 60_000}
TENANTS = {"setting": Setting.VRFS, "vrfs": 256, "is_against_one_vrf": True, "tables": Tables(peers=1024)}
CASES = [
    *each_way("TCP, 1k hosts"),
    *each_way("TCP, 1k hosts", family=6),
    *(Case("TCP, 10k peers 60k routes", family=family, **LARGE) for family in (4, 6)),
    *each_way("TCP, 1k hosts", transport="RC"),
    Case("TCP, a VLAN", setting=Setting.VLAN),
    Case("TCP, 8 VRFs", setting=Setting.VRFS),
    *each_way("TCP, 256 tenants", **TENANTS),
    *each_way("256 tenants, trains of 16", train=16, **TENANTS),
    Case("TCP, one router", False, setting=Setting.ONE_ROUTER),
    Case("TCP, two routers", False, setting=Setting.TWO_ROUTERS),
    *each_way("TCP, one translate flow", setting=Setting.TRANSLATE),
    *each_way("TCP, NAT", setting=Setting.NAT),
    *(Case("TCP, firewall", False, family=family, setting=Setting.FIREWALL) for family in (4, 6)),
    Case("TCP, 100 route changes/s", change=Change.ROUTES, **CHANGING),
    Case("TCP, 100 path changes/s", change=Change.PATHS, **CHANGING),
    Case("TCP, all SYNs", work=Work.CLAMP),
    Case("cut, 64 flows", work=Work.CUT, flow_count=64, is_cold=True),
    Case("merge, one flow", False, work=Work.MERGE, flow_count=1, is_cold=True),
    Case("merge, 64 flows", False, work=Work.MERGE, flow_count=64, is_cold=True),
    *each_way("TCP, two workers", workers=2),
    Case("cut, two workers", work=Work.CUT, flow_count=64, workers=2),
    *each_way("one flow", **ONE_FLOW),
    *each_way("one flow", family=6, **ONE_FLOW),
    *each_way("one flow", transport="RC", **ONE_FLOW),
    *each_way("one flow, bridged", setting=Setting.BRIDGE, **ONE_FLOW),
    *each_way("one flow, multicast", setting=Setting.MULTICAST, **ONE_FLOW),
    *each_way("NAT, 100k flows", setting=Setting.NAT, **ONE_FLOW | {"flow_count": 100_000}),
    Case("fragment 9000", work=Work.FRAGMENT, **ONE_FLOW),
]

"""Simulates the gateway's InfiniBand port, and a subnet administrator (SA) that answers as OpenSM does."""

from dataclasses import dataclass, field, replace

from appliance.core.addresses import Gid
from appliance.fabric.mad import Header, MadClass, Method, pack_mad, unpack_mad
from appliance.fabric.port import Port, PortState
from appliance.fabric.sa.links import LinkRecord
from appliance.fabric.sa.nodes import NodeRecord
from appliance.fabric.sa.notices import Notice
from appliance.fabric.sa.records import ClassPortInfo, InformInfo, JoinState, MemberRecord, PathRecord, Status

BROADCAST = Gid("ff12:401b:ffff::ffff:ffff")
ALWAYS_SERVED = {PathRecord.ATTRIBUTE, MemberRecord.ATTRIBUTE, InformInfo.ATTRIBUTE, ClassPortInfo.ATTRIBUTE}
STRICT_GROUP_LIMIT = 128


def guid(number: int) -> int:
    return 0x0200_0000_0000_0100 + number


def gid(number: int) -> Gid:
    """Returns the GID of the port with this number. The number is also that port's LID."""
    return Gid(0xFE80 << 112 | guid(number))


PORT = Port(
    device="mlx5_0",
    number=1,
    node_guid=guid(1),
    gid=gid(1),
    state=PortState.ACTIVE,
    lid=1,
    lmc=0,
    sm_lid=2,
    sm_sl=0,
    pkeys=(0xFFFF, 0x8001, *[0] * 126),
    mtu=4096,
    rate_gbps=40,
    ack_delay=15,
    needs_grh=False,
)


def further_port(number: int, **changes) -> Port:
    """Returns the gateway's port on its adapter with this number. PORT is on adapter 0."""
    own = 1 + 20_000 * bool(number) + number
    return replace(PORT, **{"device": f"mlx5_{number}", "node_guid": guid(own), "gid": gid(own), "lid": own} | changes)


def path_to(number: int, **changes) -> PathRecord:
    path = PathRecord(dgid=gid(number), sgid=gid(1), dlid=number, slid=1, pkey=0xFFFF, mtu=5, rate=7, lifetime=18)
    return replace(path, **changes)


def report(trap: int, about: Gid, tid: int = 1) -> bytes:
    header = Header(mad_class=MadClass.SA, method=Method.REPORT, tid=tid, attribute=Notice.ATTRIBUTE)
    return pack_mad(header, bytes(32) + Notice(trap=trap, gid=about).pack())


@dataclass
class Administrator:
    broadcast: MemberRecord = field(
        default_factory=lambda: MemberRecord(mgid=BROADCAST, qkey=0xB1B, mlid=0xC000, mtu=4, rate=3, pkey=0xFFFF)
    )
    paths: dict[Gid, PathRecord] = field(default_factory=lambda: {gid(n): path_to(n) for n in range(3, 200)})
    mlids: dict[Gid, int] = field(default_factory=dict)
    members: dict[Gid, int] = field(default_factory=dict)
    subscriptions: set[int] = field(default_factory=set)
    acknowledged: list[int] = field(default_factory=list)  # the transaction IDs of reports
    descriptions: dict[int, bytes] = field(default_factory=dict)
    refuse_joins: int = 0
    silent: bool = False
    is_isolated: bool = False  # Its sweeps do not get past its own cable.
    has_died: bool = False  # Its host's kernel answers in its place.
    path_queries: int = 0  # This leaves out those for the gateway's own port.
    own_rate: int = 7
    # A strict SA behaves like UFM with sa_enhanced_trust_model. It ignores most kinds of query, and limits the groups.
    is_strict: bool = False
    misses_group_queries: bool = False  # A ConnectX-3 drops them on their way, under SR-IOV.

    def answer(self, mad: bytes) -> bytes | None:
        if self.silent:
            return None
        header, data = unpack_mad(mad, MadClass.SA)
        if header.method == Method.REPORT_RESPONSE:
            self.acknowledged.append(header.tid)
            return None
        if self.is_strict and header.attribute not in ALWAYS_SERVED:
            return None
        if self.misses_group_queries and (header.attribute, header.method) == (MemberRecord.ATTRIBUTE, Method.GET):
            return None
        if self.has_died:
            result = Status.UNSUPPORTED
        elif header.attribute == ClassPortInfo.ATTRIBUTE:
            result = ClassPortInfo()
        elif header.attribute == InformInfo.ATTRIBUTE:
            result = InformInfo.unpack(data[32:])
            self.subscriptions.add(result.trap)
        elif header.attribute == NodeRecord.ATTRIBUTE:
            asked = NodeRecord.unpack(data[32:])
            text = self.descriptions.get(asked.port_guid, b"").ljust(64, b"\0")
            result = replace(asked, raw_description=int.from_bytes(text)) if any(text) else Status.NO_RECORDS
        elif header.attribute == LinkRecord.ATTRIBUTE:
            result = Status.NO_RECORDS if self.is_isolated else LinkRecord.unpack(data[32:])
        elif header.attribute == PathRecord.ATTRIBUTE:
            result = self._path(PathRecord.unpack(data[32:]))
        else:
            result = self._member(header.method, MemberRecord.unpack(data[32:]))
        method = Method.DELETE_RESPONSE if header.method == Method.DELETE else Method.GET_RESPONSE
        status, record = (result, b"") if isinstance(result, int) else (0, result.pack())
        # The kernel writes its own number into the upper half of the transaction ID.
        reply = Header(mad_class=3, method=method, status=status, tid=7 << 32 | header.tid, attribute=header.attribute)
        return pack_mad(reply, bytes(32) + record)

    def _path(self, asked: PathRecord) -> PathRecord | int:
        if asked.dgid == asked.sgid:
            return path_to(1, dgid=asked.dgid, rate=self.own_rate)
        self.path_queries += 1
        found = self.paths.get(asked.dgid, None)
        return replace(found, sgid=asked.sgid) if found else Status.NO_RECORDS

    def _member(self, method: int, asked: MemberRecord) -> MemberRecord | int:
        if method == Method.GET:
            return Status.NO_RECORDS if int(asked.port_gid) and asked.mgid not in self.members else self.broadcast
        if method == Method.DELETE:
            return asked if self.members.pop(asked.mgid, None) else Status.INVALID_REQUEST
        if self.refuse_joins:
            return self.refuse_joins
        if self.is_strict and len(self.members.keys() | {asked.mgid}) > STRICT_GROUP_LIMIT:
            return Status.NO_RESOURCES
        if asked.mgid == self.broadcast.mgid:
            mlid = self.broadcast.mlid
        elif (asked.mtu, asked.qkey) != (self.broadcast.mtu, self.broadcast.qkey):
            return Status.INVALID_REQUEST
        elif asked.mgid in self.mlids or asked.join_state == JoinState.FULL:
            mlid = self.mlids.setdefault(asked.mgid, 0xC100 + len(self.mlids))
        else:
            return Status.INVALID_REQUEST
        self.members[asked.mgid] = self.members.get(asked.mgid, 0) | asked.join_state
        return replace(self.broadcast, mgid=asked.mgid, mlid=mlid, port_gid=asked.port_gid, join_state=asked.join_state)

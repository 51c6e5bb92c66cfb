"""The SA's records, and the queries that we make with them."""

from dataclasses import dataclass, replace
from enum import IntEnum, IntFlag

from appliance.core.addresses import FULL_MEMBER, Gid, IPAddress
from appliance.fabric.layout import Layout, at, gid_at
from appliance.fabric.mad import IPOIB_HEADER, MTU_BYTES, Header, MadClass, Method, Path, pack_mad
from appliance.fabric.port import LAST_LEGACY_RATE, Port

_EXACTLY = 2
# A manager that does not know NDR gives a legacy rate to every path that crosses an NDR link. A port of this speed or
# more may share a fabric with such links, so it does not believe a legacy rate.
_MAY_MEET_NDR_GBPS = 100


class Status(IntEnum):
    OK = 0
    BUSY = 0x0001
    UNSUPPORTED = 0x000C
    NO_RESOURCES = 0x0100
    INVALID_REQUEST = 0x0200
    NO_RECORDS = 0x0300
    TOO_MANY_RECORDS = 0x0400
    INVALID_GID = 0x0500
    INSUFFICIENT_COMPONENTS = 0x0600
    DENIED = 0x0700
    SILENT = -1  # This is our own code for a timeout. It never appears on the wire.


class JoinState(IntFlag):
    NONE = 0
    FULL = 1
    # This is a send-only non-member, so that soliciting an absent neighbour does not create a group.
    SEND_ONLY = 4


@dataclass(frozen=True, kw_only=True)
class SaHeader(Layout):
    SIZE = 32
    component_mask: int = at(24, 8)


@dataclass(frozen=True, kw_only=True)
class PathRecord(Layout):
    SIZE = 64
    ATTRIBUTE = 0x0035
    dgid: Gid = gid_at(8)
    sgid: Gid = gid_at(24)
    dlid: int = at(40, 2)
    slid: int = at(42, 2)
    flow_label: int = at(44, 4, bits=(27, 8))
    hop_limit: int = at(47)
    traffic_class: int = at(48)
    reversible: int = at(49, bits=(7, 7))
    path_count: int = at(49, bits=(6, 0))
    pkey: int = at(50, 2)
    sl: int = at(53, bits=(3, 0))
    mtu: int = at(54, bits=(5, 0))
    rate: int = at(55, bits=(5, 0))
    lifetime: int = at(56, bits=(5, 0))

    @property
    def ip_mtu(self) -> int:
        return MTU_BYTES[self.mtu] - IPOIB_HEADER

    def path_from(self, port: Port, may_pace: bool = True) -> Path:
        is_doubtful = self.rate <= LAST_LEGACY_RATE and port.rate_gbps >= _MAY_MEET_NDR_GBPS
        grh = self.traffic_class, self.flow_label, self.hop_limit
        rate = self.rate if may_pace and not is_doubtful else 0
        return port.path(slid=self.slid, dlid=self.dlid, dgid=self.dgid, sl=self.sl, rate=rate, grh=grh)


@dataclass(frozen=True, kw_only=True)
class MemberRecord(Layout):
    SIZE = 52
    ATTRIBUTE = 0x0038
    mgid: Gid = gid_at(0)
    port_gid: Gid = gid_at(16)
    qkey: int = at(32, 4)
    mlid: int = at(36, 2)
    mtu_selector: int = at(38, bits=(7, 6))
    mtu: int = at(38, bits=(5, 0))
    traffic_class: int = at(39)
    pkey: int = at(40, 2)
    rate_selector: int = at(42, bits=(7, 6))
    rate: int = at(42, bits=(5, 0))
    sl: int = at(44, bits=(7, 4))
    flow_label: int = at(44, 4, bits=(27, 8))
    hop_limit: int = at(47)
    join_state: int = at(48, bits=(3, 0))

    @property
    def ip_mtu(self) -> int:
        return MTU_BYTES[self.mtu] - IPOIB_HEADER

    @property
    def path(self) -> Path:
        return Path(self.mlid, self.sl, self.rate, 0, self.mgid, self.traffic_class, self.flow_label, self.hop_limit)

    def path_from(self, port: Port) -> Path:
        return replace(self.path, rate=port.static_rate(self.rate))


@dataclass(frozen=True, kw_only=True)
class InformInfo(Layout):
    """A subscription to one kind of trap, from any source."""

    SIZE = 36
    ATTRIBUTE = 0x0003
    first_lid: int = at(16, 2, default=0xFFFF)
    generic: int = at(22, default=1)
    subscribe: int = at(23, default=1)
    kind: int = at(24, 2, default=0xFFFF)
    trap: int = at(26, 2)
    qpn: int = at(28, 3, default=1)
    response_time: int = at(31, bits=(4, 0), default=19)
    producer: int = at(33, 3, default=0xFF_FFFF)


@dataclass(frozen=True, kw_only=True)
class ClassPortInfo(Layout):
    """The SA's description of itself. We ask for it only to learn that the SA is alive."""

    SIZE = 72
    ATTRIBUTE = 0x0001


@dataclass(frozen=True, slots=True)
class Query:
    method: Method
    component_mask: int
    record: PathRecord | MemberRecord | InformInfo | ClassPortInfo

    def pack(self, tid: int) -> bytes:
        header = Header(mad_class=MadClass.SA, method=self.method, tid=tid, attribute=self.record.ATTRIBUTE)
        return pack_mad(header, SaHeader(component_mask=self.component_mask).pack() + self.record.pack())


# Even the strictest manager answers this, and it passes through every adapter.
LIFE_TEST = Query(Method.GET, 0, ClassPortInfo())


def broadcast_mgid(pkey: int) -> Gid:
    return Gid(0xFF12_401B << 96 | (pkey | FULL_MEMBER) << 80 | 0xFFFF_FFFF)


def mgid_for(group: IPAddress, pkey: int) -> Gid:
    """Returns the MGID of an IP multicast group, as in RFC 4391, section 4."""
    signature, bits = (0x401B, 28) if group.version == 4 else (0x601B, 80)
    return Gid(0xFF12 << 112 | signature << 96 | (pkey | FULL_MEMBER) << 80 | int(group) & ((1 << bits) - 1))


def join_broadcast(port_gid: Gid, pkey: int) -> Query:
    """Returns the query that joins the broadcast group.

    It gives too few parameters to create the group, because only the subnet manager's partition file should do that.
    """
    record = MemberRecord(mgid=broadcast_mgid(pkey), port_gid=port_gid, pkey=pkey, join_state=JoinState.FULL)
    return Query(Method.SET, 0x10083, record)


def join(mgid: Gid, port_gid: Gid, state: JoinState, broadcast: MemberRecord) -> Query:
    """Returns the query that joins a group. Every group of a link has the parameters of the broadcast group."""
    record = replace(
        broadcast,
        mgid=mgid,
        port_gid=port_gid,
        mlid=0,
        pkey=broadcast.pkey | FULL_MEMBER,
        mtu_selector=_EXACTLY,
        rate_selector=_EXACTLY,
        join_state=state,
    )
    return Query(Method.SET, 0x173F7, record)


def leave(mgid: Gid, port_gid: Gid, state: JoinState) -> Query:
    return Query(Method.DELETE, 0x10003, MemberRecord(mgid=mgid, port_gid=port_gid, join_state=state))


def inspect(mgid: Gid) -> Query:
    return Query(Method.GET, 0x1, MemberRecord(mgid=mgid))


def find_membership(mgid: Gid, port_gid: Gid) -> Query:
    return Query(Method.GET, 0x3, MemberRecord(mgid=mgid, port_gid=port_gid))


def subscribe(trap: int) -> Query:
    return Query(Method.SET, 0, InformInfo(trap=trap))


def find_path(dgid: Gid, sgid: Gid, broadcast: MemberRecord) -> Query:
    """Returns the query for a path. The path must be reversible, since a connection uses it in both directions."""
    pkey = broadcast.pkey | FULL_MEMBER
    record = PathRecord(
        dgid=dgid, sgid=sgid, traffic_class=broadcast.traffic_class, reversible=1, path_count=1, pkey=pkey
    )
    return Query(Method.GET, 0x3C0C, record)

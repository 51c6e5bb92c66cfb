"""The wire formats of the CM's messages. In a field's name, "local" always means the sender of the message."""

from dataclasses import dataclass
from enum import IntEnum
from typing import ClassVar

from appliance.core.addresses import Gid
from appliance.fabric.layout import Layout, Malformed, at, gid_at
from appliance.fabric.mad import Header, MadClass, Method, pack_mad, unpack_mad

# RFC 4755 starts the service ID with 0x01, but Linux and FreeBSD know only 0x10.
SERVICE_ID = 0x10 << 56
RFC_SERVICE_ID = 0x01 << 56
RELIABLE_CONNECTION = 0
PERMISSIVE_LID = 0xFFFF


class Subject(IntEnum):
    REQ = 0
    REP = 1
    OTHER = 2


class Reason(IntEnum):
    NO_QP = 1
    NO_RESOURCES = 3
    TIMEOUT = 4
    INVALID_COMM_ID = 6
    INVALID_SERVICE_ID = 8
    INVALID_TRANSPORT = 9
    STALE_CONNECTION = 10
    INVALID_GID = 12
    INVALID_LID = 13
    PORT_AND_CM_REDIRECT = 24
    PORT_REDIRECT = 25
    INVALID_MTU = 26
    CONSUMER = 28


@dataclass(frozen=True, kw_only=True)
class Message(Layout):
    SIZE = 232
    ATTRIBUTE: ClassVar[int]
    local_id: int = at(0, 4)

    def to_mad(self, tid: int) -> bytes:
        header = Header(mad_class=MadClass.CM, method=Method.SEND, tid=tid, attribute=self.ATTRIBUTE)
        return pack_mad(header, self.pack())


@dataclass(frozen=True, kw_only=True)
class Req(Message):
    ATTRIBUTE = 0x0010
    service_id: int = at(8, 8)
    ca_guid: int = at(16, 8)
    qpn: int = at(32, 3)
    remote_cm_timeout: int = at(43, bits=(7, 3))
    transport: int = at(43, bits=(2, 1))
    psn: int = at(44, 3)
    local_cm_timeout: int = at(47, bits=(7, 3))
    retry_count: int = at(47, bits=(2, 0))
    pkey: int = at(48, 2)
    path_mtu: int = at(50, bits=(7, 4))
    rnr_retry: int = at(50, bits=(2, 0))
    max_cm_retries: int = at(51, bits=(7, 4))
    srq: int = at(51, bits=(3, 3))
    local_lid: int = at(52, 2)
    remote_lid: int = at(54, 2)
    local_gid: Gid = gid_at(56)
    remote_gid: Gid = gid_at(72)
    flow_label: int = at(88, 4, bits=(31, 12))
    rate: int = at(91, bits=(5, 0))
    traffic_class: int = at(92)
    hop_limit: int = at(93)
    sl: int = at(94, bits=(7, 4))
    subnet_local: int = at(94, bits=(3, 3))
    ack_timeout: int = at(95, bits=(7, 3))
    # These two fields are IPoIB's private data. The receive MTU includes the IPoIB header.
    ud_qpn: int = at(141, 3)
    receive_mtu: int = at(144, 4)


@dataclass(frozen=True, kw_only=True)
class Reply(Message):
    remote_id: int = at(4, 4)


@dataclass(frozen=True, kw_only=True)
class Mra(Reply):
    ATTRIBUTE = 0x0011
    subject: int = at(8, bits=(7, 6))
    service_timeout: int = at(9, bits=(7, 3))


@dataclass(frozen=True, kw_only=True)
class Rej(Reply):
    ATTRIBUTE = 0x0012
    subject: int = at(8, bits=(7, 6))
    info_length: int = at(9, bits=(7, 1))
    reason: int = at(10, 2)
    ca_guid: int = at(12, 8)  # This is the "additional reject information" when the reason is a timeout.
    ud_qpn: int = at(85, 3)
    receive_mtu: int = at(88, 4)


@dataclass(frozen=True, kw_only=True)
class Rep(Reply):
    ATTRIBUTE = 0x0013
    qpn: int = at(12, 3)
    psn: int = at(20, 3)
    ack_delay: int = at(26, bits=(7, 3))
    rnr_retry: int = at(27, bits=(7, 5))
    srq: int = at(27, bits=(4, 4))
    ca_guid: int = at(28, 8)
    ud_qpn: int = at(37, 3)
    receive_mtu: int = at(40, 4)


@dataclass(frozen=True, kw_only=True)
class Rtu(Reply):
    ATTRIBUTE = 0x0014
    ud_qpn: int = at(9, 3)
    receive_mtu: int = at(12, 4)


@dataclass(frozen=True, kw_only=True)
class Dreq(Reply):
    ATTRIBUTE = 0x0015
    remote_qpn: int = at(8, 3)


@dataclass(frozen=True, kw_only=True)
class Drep(Reply):
    ATTRIBUTE = 0x0016


_KINDS: dict[int, type[Message]] = {kind.ATTRIBUTE: kind for kind in (Req, Mra, Rej, Rep, Rtu, Dreq, Drep)}


def from_mad(mad: bytes) -> tuple[Message, int]:
    """Parses a MAD, and returns the CM message and its transaction ID."""
    header, data = unpack_mad(mad, MadClass.CM)
    if header.method != Method.SEND or header.attribute not in _KINDS:
        raise Malformed(f"method {header.method:#x} of attribute {header.attribute:#x} has no part in IPoIB")
    return _KINDS[header.attribute].unpack(data), header.tid


def seconds(timeout_code: int) -> float:
    return 4.096e-6 * (1 << timeout_code)


def ack_timeout(packet_lifetime: int, ack_delay: int) -> int:
    """Returns the timeout code nearest to a round trip plus the adapter's delay. Each next code doubles the time."""
    shorter, longer = sorted((packet_lifetime + 1, ack_delay))
    return min(31, longer + (longer - shorter <= 1))

"""The format of a management datagram (MAD), which carries both SA and CM messages."""

from dataclasses import dataclass
from enum import IntEnum

from appliance.core.addresses import Gid
from appliance.fabric.layout import Layout, Malformed, at

MAD_SIZE = 256
IPOIB_HEADER = 4
MTU_BYTES = {1: 256, 2: 512, 3: 1024, 4: 2048, 5: 4096}
RATE_GBPS = {
    2: 2.5, 3: 10, 4: 30, 5: 5, 6: 20, 7: 40, 8: 60, 9: 80, 10: 120, 11: 14, 12: 56, 13: 112, 14: 168, 15: 25,
    16: 100, 17: 200, 18: 300, 19: 28, 20: 50, 21: 400, 22: 600, 23: 800, 24: 1200,
}  # fmt: skip


class MadClass(IntEnum):
    SA = 0x03
    CM = 0x07


class Method(IntEnum):
    GET = 0x01
    SET = 0x02
    SEND = 0x03
    REPORT = 0x06
    DELETE = 0x15
    GET_RESPONSE = 0x81
    REPORT_RESPONSE = 0x86
    DELETE_RESPONSE = 0x95


@dataclass(frozen=True, kw_only=True)
class Header(Layout):
    SIZE = 24
    base_version: int = at(0, default=1)
    mad_class: int = at(1)
    class_version: int = at(2, default=2)
    method: int = at(3)
    status: int = at(4, 2)
    tid: int = at(8, 8)
    attribute: int = at(16, 2)


def is_response(mad: bytes) -> bool:
    return bool(mad[3] & 0x80)


def pack_mad(header: Header, data: bytes) -> bytes:
    return (header.pack() + data).ljust(MAD_SIZE, b"\0")


def unpack_mad(mad: bytes, expected: MadClass) -> tuple[Header, bytes]:
    header = Header.unpack(mad)
    if (header.base_version, header.mad_class, header.class_version) != (1, expected, 2):
        raise Malformed(f"not a version 2 {expected.name} MAD")
    return header, mad[Header.SIZE :]


@dataclass(frozen=True, slots=True)
class Path:
    """The address of a port or a multicast group. If `dgid` is set, packets carry a global route header (GRH)."""

    dlid: int
    sl: int = 0
    rate: int = 0
    path_bits: int = 0
    dgid: Gid | None = None
    traffic_class: int = 0
    flow_label: int = 0
    hop_limit: int = 0


@dataclass(frozen=True, slots=True)
class Remote:
    """The sender or the receiver of a MAD, with the local port and partition through which we reach it."""

    port_guid: int
    pkey_index: int
    path: Path

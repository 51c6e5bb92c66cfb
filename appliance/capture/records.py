"""Parses the records of a capture. appliance.dataplane.varlink describes their bytes, under ReadCapture."""

import struct
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

ETHERNET_HEADER = 14

_HEADER = struct.Struct("=QIIIB?H16s")


class Kind(IntEnum):
    RECEIVED = 0
    SENT = 1
    FROM_TWIN = 2
    STEP = 3
    LAST_STEP = 4


class Record(NamedTuple):
    nanoseconds: int
    trace: int
    length: int  # the length of the whole frame, of which `data` may be only the start
    kind: int
    is_infiniband: bool
    lid: int
    link: str
    data: bytes  # the start of an Ethernet frame, or a step's text


def parse_records(data: bytes) -> Iterator[Record]:
    offset = 0
    while offset < len(data):
        time, trace, length, size, kind, is_infiniband, lid, link = _HEADER.unpack_from(data, offset)
        offset += _HEADER.size + size
        name = link.partition(b"\0")[0].decode()
        yield Record(time, trace, length, kind, is_infiniband, lid, name, data[offset - size : offset])

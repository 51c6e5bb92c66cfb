"""Writes captured packets in the pcap file format.

A capture that may include InfiniBand uses Linux's cooked header (SLL) instead of Ethernet's. Every pcap reader knows
that header, and it shows each packet's direction.
"""

import struct

from appliance.capture.records import ETHERNET_HEADER, Kind, Record

_NANOSECOND_MAGIC = 0xA1B23C4D
_ETHERNET, _COOKED = 1, 113
_HARDWARE_ETHERNET, _HARDWARE_INFINIBAND = 1, 32
_TO_US, _FROM_US = 0, 4
_COOKED_START = struct.Struct("!HHH8s")
_RECORD = struct.Struct("=4I")


def file_header(is_cooked: bool, snap_length: int) -> bytes:
    longest = snap_length + (_COOKED_START.size + 2 - ETHERNET_HEADER) * is_cooked
    return struct.pack("=IHH8xII", _NANOSECOND_MAGIC, 2, 4, longest, _COOKED if is_cooked else _ETHERNET)


def entry(record: Record, is_cooked: bool) -> bytes:
    frame = _cooked_start(record) + record.data[ETHERNET_HEADER - 2 :] if is_cooked else record.data
    length = record.length + len(frame) - len(record.data)
    return _RECORD.pack(*divmod(record.nanoseconds, 10**9), len(frame), length) + frame


def _cooked_start(record: Record) -> bytes:
    """Returns the cooked header without its protocol field.

    Its source address is a MAC on Ethernet. On InfiniBand it is the LID, if the adapter has reported one.
    """
    direction = _FROM_US if record.kind == Kind.SENT else _TO_US
    if record.is_infiniband:
        return _COOKED_START.pack(direction, _HARDWARE_INFINIBAND, 2 * bool(record.lid), record.lid.to_bytes(2))
    return _COOKED_START.pack(direction, _HARDWARE_ETHERNET, 6, record.data[6:12])

"""Parses the notices that the subnet manager sends to its subscribers when a port or a group comes or goes."""

from dataclasses import dataclass, replace
from enum import IntEnum

from appliance.core.addresses import Gid
from appliance.fabric.layout import Layout, Malformed, at, gid_at
from appliance.fabric.mad import MadClass, Method, pack_mad, unpack_mad
from appliance.fabric.sa.records import SaHeader


class Trap(IntEnum):
    PORT_CAME = 64
    PORT_WENT = 65
    GROUP_CAME = 66
    GROUP_WENT = 67


@dataclass(frozen=True, kw_only=True)
class Notice(Layout):
    SIZE = 80
    ATTRIBUTE = 0x0002
    generic: int = at(0, bits=(7, 7), default=1)
    trap: int = at(4, 2)
    gid: Gid = gid_at(16)


def read_report(mad: bytes) -> tuple[Notice, bytes] | None:
    """Returns the notice in a report and the MAD that acknowledges it, or None if the MAD is not a report."""
    header, data = unpack_mad(mad, MadClass.SA)
    if header.method != Method.REPORT:
        return None
    if header.attribute != Notice.ATTRIBUTE:
        raise Malformed("a report without a notice")
    return Notice.unpack(data[SaHeader.SIZE :]), pack_mad(replace(header, method=Method.REPORT_RESPONSE), data)

"""Asks the SA for the fabric's subnet managers. Its answer is a record only if there is exactly one."""

from dataclasses import dataclass

from appliance.fabric.layout import Layout, at
from appliance.fabric.mad import Header, MadClass, Method, pack_mad
from appliance.fabric.sa.records import SaHeader


@dataclass(frozen=True, kw_only=True)
class ManagerRecord(Layout):
    SIZE = 32
    ATTRIBUTE = 0x0018
    guid: int = at(4, 8)


class ManagerQuery:
    def pack(self, tid: int) -> bytes:
        header = Header(mad_class=MadClass.SA, method=Method.GET, tid=tid, attribute=ManagerRecord.ATTRIBUTE)
        return pack_mad(header, SaHeader().pack() + ManagerRecord().pack())

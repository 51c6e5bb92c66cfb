"""Asks the SA whether it knows what a port's cable leads to. It forgets that when its sweeps no longer get through."""

from dataclasses import dataclass

from appliance.fabric.layout import Layout, at
from appliance.fabric.mad import Header, MadClass, Method, pack_mad
from appliance.fabric.sa.records import SaHeader

_BY_FROM_LID = 1 << 0


@dataclass(frozen=True, kw_only=True)
class LinkRecord(Layout):
    SIZE = 8
    ATTRIBUTE = 0x0020
    from_lid: int = at(0, 2)


@dataclass(frozen=True, slots=True)
class LinkQuery:
    lid: int

    def pack(self, tid: int) -> bytes:
        header = Header(mad_class=MadClass.SA, method=Method.GET, tid=tid, attribute=LinkRecord.ATTRIBUTE)
        return pack_mad(header, SaHeader(component_mask=_BY_FROM_LID).pack() + LinkRecord(from_lid=self.lid).pack())

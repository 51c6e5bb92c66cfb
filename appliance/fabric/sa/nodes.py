"""Asks the SA for the description of a port's node. The node's owner chooses that text, so it is not trusted."""

from dataclasses import dataclass

from appliance.core.text import plain
from appliance.fabric.layout import Layout, at
from appliance.fabric.mad import Header, MadClass, Method, pack_mad
from appliance.fabric.sa.records import SaHeader

_BY_PORT_GUID = 1 << 8
_DESCRIPTION_SIZE = 64


@dataclass(frozen=True, kw_only=True)
class NodeRecord(Layout):
    SIZE = 108
    ATTRIBUTE = 0x0011
    node_guid: int = at(16, 8)
    port_guid: int = at(24, 8)
    raw_description: int = at(44, _DESCRIPTION_SIZE)

    @property
    def description(self) -> str:
        raw = self.raw_description.to_bytes(_DESCRIPTION_SIZE).partition(b"\0")[0]
        return plain(raw.decode(errors="backslashreplace").strip())


@dataclass(frozen=True, slots=True)
class NodeQuery:
    port_guid: int

    def pack(self, tid: int) -> bytes:
        header = Header(mad_class=MadClass.SA, method=Method.GET, tid=tid, attribute=NodeRecord.ATTRIBUTE)
        record = NodeRecord(port_guid=self.port_guid)
        return pack_mad(header, SaHeader(component_mask=_BY_PORT_GUID).pack() + record.pack())

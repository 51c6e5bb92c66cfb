"""Asks the SA about the fabric's subnet managers. The SA answers with a record only if exactly one matches."""

from dataclasses import dataclass

from appliance.core.addresses import Gid
from appliance.fabric.layout import Layout, at
from appliance.fabric.mad import Header, MadClass, Method, pack_mad
from appliance.fabric.sa.records import SaHeader

# A gateway's own subnet manager creates this group while it keeps tenants apart. The group's Q_Key is a fingerprint of
# the tenants' partitions. Nobody joins the group.
GATEWAY_GROUP = Gid("ff12:6761:7465:7761:7900::1")

_BY_LID = 1 << 0


@dataclass(frozen=True, kw_only=True)
class ManagerRecord(Layout):
    SIZE = 32
    ATTRIBUTE = 0x0018
    lid: int = at(0, 2)
    guid: int = at(4, 8)


@dataclass(frozen=True, slots=True)
class ManagerQuery:
    lid: int = 0  # 0 matches any subnet manager.

    def pack(self, tid: int) -> bytes:
        header = Header(mad_class=MadClass.SA, method=Method.GET, tid=tid, attribute=ManagerRecord.ATTRIBUTE)
        asked = SaHeader(component_mask=_BY_LID if self.lid else 0).pack() + ManagerRecord(lid=self.lid).pack()
        return pack_mad(header, asked)

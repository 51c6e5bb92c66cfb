"""Sends single queries to the SA, such as those of `doctor`. No packet and no link's state depends on them."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from typing import Protocol

from appliance.core.addresses import Gid
from appliance.fabric.layout import Layout, Malformed
from appliance.fabric.mad import MadClass, Method, unpack_mad
from appliance.fabric.port import Port
from appliance.fabric.sa.records import LIFE_TEST, ClassPortInfo, MemberRecord, SaHeader, Status, inspect
from appliance.fabric.umad import Received
from appliance.runtime.mads import Mads

_TIMEOUT = 3.0


class Query(Protocol):
    def pack(self, tid: int) -> bytes: ...


class Inquiries:
    def __init__(self, mads: Mads, tids: Iterator[int]) -> None:
        self._mads = mads
        self._tids = tids
        self._waiting: dict[tuple[int, int], asyncio.Future[bytes]] = {}

    async def ask[R: Layout](self, port: Port, question: Query, kind: type[R]) -> R | None:
        """Sends the query once, and returns the record, or None if there is none.

        It raises TimeoutError if the SA does not answer.
        """
        tid = next(self._tids) & 0xFFFF_FFFF
        answer = self._waiting[port.guid, tid] = asyncio.get_running_loop().create_future()
        try:
            self._mads.send(MadClass.SA, port.subnet_manager, question.pack(tid))
            return kind.unpack(await asyncio.wait_for(answer, _TIMEOUT))
        except Malformed:
            return None
        finally:
            del self._waiting[port.guid, tid]

    async def test_for_life(self, port: Port) -> None:
        """Raises TimeoutError if the SA does not answer."""
        await self.ask(port, LIFE_TEST, ClassPortInfo)

    async def find_group(self, port: Port, mgid: Gid) -> MemberRecord | None:
        """Returns the group, or None if there is none or the port cannot ask. It raises TimeoutError as `ask` does."""
        if port.drops_group_queries:
            await self.test_for_life(port)
            return None
        return await self.ask(port, inspect(mgid), MemberRecord)

    def on_mad(self, received: Received) -> bool:
        """Takes the MAD if it answers one of these queries, and returns whether it did."""
        if self._waiting and received.mad_class is MadClass.SA:
            with suppress(Malformed):
                header, data = unpack_mad(received.mad, MadClass.SA)
                answer = self._waiting.get((received.sender.port_guid, header.tid & 0xFFFF_FFFF))
                if answer and not answer.done() and header.method == Method.GET_RESPONSE:
                    # If a subnet manager has died, its host's kernel replies "unsupported". Neither that nor "busy"
                    # counts as an answer.
                    if header.status != Status.UNSUPPORTED and not header.status & Status.BUSY:
                        answer.set_result(b"" if header.status else data[SaHeader.SIZE :])
                    return True
        return False

"""Serves the connection on which one partner's flows arrive."""

import asyncio
import json
import time
from collections import Counter
from collections.abc import Callable

from appliance.features.redundancy.sessions import records
from appliance.features.redundancy.sessions.frames import HEADER, TIME, Kind
from appliance.features.redundancy.sessions.injector import Injector
from appliance.features.redundancy.sessions.records import Record
from appliance.features.redundancy.sessions.zones import Zones
from appliance.linux.vrfs import TABLES

_ANSWER_INTERVAL = 0.7
_FRESH = 3.0


class Receiver:
    def __init__(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, zones: Zones, counts: Counter[str]
    ) -> None:
        self._reader = reader
        self._writer = writer
        self._zones = zones
        self._counts = counts
        self._their_zones: dict[int, str] = {}
        self._missed: set[str] = set()  # We have dropped flows of these VRFs, which we did not have.
        self._confirmed = TIME.pack(0)
        self._is_complete = False
        self._last_news = 0.0

    @property
    def has_learnt(self) -> bool:
        return self._is_complete and time.monotonic() - self._last_news < _FRESH

    @property
    def is_learning(self) -> bool:
        return not self._is_complete and time.monotonic() - self._last_news < _FRESH

    def close(self) -> None:
        self._writer.transport.abort()

    async def run(
        self,
        injector: Injector,
        may_flush: Callable[[], bool],
        ask_again: Callable[[], None],
        send_again: Callable[[], None],
    ) -> None:
        """Raises EOFError or OSError when the connection ends.

        `ask_again` asks this partner for all its flows, and `send_again` is called when it asks for ours.
        """
        answering = asyncio.create_task(self._answer())
        try:
            while not self._writer.is_closing():
                kind, length = HEADER.unpack(await self._reader.readexactly(HEADER.size))
                body = await self._reader.readexactly(length)
                if kind == Kind.FLOWS:
                    self._counts["received_bytes"] += length
                    self._counts["refused"] += await injector.put(self._in_our_zones(body))
                    await asyncio.sleep(0)  # A long copy must not keep us from answering.
                elif kind == Kind.ZONES:
                    self._their_zones = {int(zone): name for zone, name in json.loads(body).items()}
                    self._missed.intersection_update(self._their_zones.values())
                elif kind == Kind.AGAIN:
                    send_again()
                elif kind == Kind.AFRESH and may_flush():
                    await injector.end_flows()
                elif kind == Kind.INCOMPLETE:
                    self._is_complete = False
                    self._missed.clear()
                elif kind == Kind.COMPLETE and self._has_gained_a_missed_vrf():
                    self._is_complete = False
                    ask_again()
                elif kind == Kind.COMPLETE and length == TIME.size:
                    self._is_complete, self._confirmed = True, body
                    self._writer.write(body)
                self._last_news = time.monotonic()
        finally:
            answering.cancel()
            self.close()

    def _in_our_zones(self, data: bytes) -> list[Record]:
        self._zones.catch_up()
        flows = []
        for flow in records.decode(data):
            if flow.zone not in TABLES:
                flows.append(flow)
            elif zone := self._zones.by_name.get(name := self._their_zones[flow.zone]):
                flows.append(flow._replace(zone=zone))
            else:
                self._missed.add(name)
                self._counts["without_vrf"] += 1
        return flows

    def _has_gained_a_missed_vrf(self) -> bool:
        self._zones.catch_up()
        return not self._missed.isdisjoint(self._zones.by_name)

    async def _answer(self) -> None:
        """Shows the sender that the tunnel works, even while Linux is busy."""
        while not self._writer.is_closing():
            self._writer.write(self._confirmed)
            await asyncio.sleep(_ANSWER_INTERVAL)

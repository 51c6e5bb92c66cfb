"""Serves the connection on which one partner's flows arrive."""

import asyncio
import time
from collections.abc import Callable

from appliance.features.redundancy.sessions.conntrackd import Conntrackd
from appliance.features.redundancy.sessions.frames import HEADER, TIME, Kind

_ANSWER_INTERVAL = 0.7
_FRESH = 3.0


class Receiver:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer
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

    async def run(self, conntrackd: Conntrackd, may_flush: Callable[[], bool], count: Callable[[int], None]) -> None:
        """Raises EOFError or OSError when the connection ends."""
        answering = asyncio.create_task(self._answer())
        try:
            while not self._writer.is_closing():
                kind, length = HEADER.unpack(await self._reader.readexactly(HEADER.size))
                body = await self._reader.readexactly(length)
                if kind == Kind.FLOWS:
                    count(length)
                    await conntrackd.give(body)
                elif kind == Kind.AFRESH and may_flush():
                    await conntrackd.end_flows()
                elif kind == Kind.INCOMPLETE:
                    self._is_complete = False
                elif kind == Kind.COMPLETE and length == TIME.size:
                    await conntrackd.settle()
                    self._is_complete, self._confirmed = True, body
                    self._writer.write(body)
                self._last_news = time.monotonic()
        finally:
            answering.cancel()
            self.close()

    async def _answer(self) -> None:
        """Shows the sender that the tunnel works, even while conntrackd is busy."""
        while not self._writer.is_closing():
            self._writer.write(self._confirmed)
            await asyncio.sleep(_ANSWER_INTERVAL)

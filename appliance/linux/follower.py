"""Keeps a copy of some kernel tables. It follows their netlink events, and rereads them when events are not enough."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping

from appliance.linux.rtnetlink import Subscription

# Events are read for at most this many seconds at a time. The limit is a time and not a count, because on a busy CPU a
# few hundred events can keep all other work waiting for seconds.
_LONGEST_TURN = 0.02
_LULL = 0.02
_LONGEST_FLOOD = 2.0


class Follower(ABC):
    def __init__(self, groups: int, counters: Counter[str]) -> None:
        self.twins: dict[int, str] = {}
        self._counters = counters
        self._needs_resync = asyncio.Event()
        self._has_read = False
        self._reading = asyncio.Lock()
        self._is_flooded = False
        self._events = Subscription(groups, counters, self._on_loss)

    @abstractmethod
    def _on_events(self, data: bytes) -> None: ...

    @abstractmethod
    async def _read_tables(self) -> None:
        """Reads the tables in full, and reports how they differ from the copy."""

    async def run(self) -> None:
        """Rereads the tables whenever needed, until cancelled. Events are followed from the first `catch_up` on."""
        while True:
            await self._needs_resync.wait()
            await self._resync()

    def close(self) -> None:
        asyncio.get_running_loop().remove_reader(self._events.socket)
        self._events.socket.close()

    async def catch_up(self, twins: Mapping[int, str]) -> None:
        """Returns once the copy reflects every change that the kernel has made so far."""
        async with self._reading:
            while self._read_events():  # noqa: ASYNC110 - it yields between batches, and waits for nothing
                await asyncio.sleep(0)
            if twins != self.twins or not self._has_read:
                self.twins = dict(twins)
                self._needs_resync.set()
        await self._resync()

    async def _resync(self) -> None:
        """Rereads the tables if the copy may be wrong. Events that arrive meanwhile are applied afterwards."""
        async with self._reading:
            if not (self._needs_resync.is_set() and self._events.is_open):
                return
            loop = asyncio.get_running_loop()
            loop.remove_reader(self._events.socket)
            self._counters["netlink_resyncs"] += 1
            await self._discard_events()
            self._needs_resync.clear()
            self._has_read = False
            try:
                await self._read_tables()
                self._has_read = True
            finally:
                if self._events.is_open:
                    loop.add_reader(self._events.socket, self._read_events)

    def _on_loss(self) -> None:
        self._is_flooded = True
        self._needs_resync.set()

    async def _discard_events(self) -> None:
        """Discards the waiting events. After an overrun, it also waits a limited time for the flood of events to end.

        Tables that are read during a flood would only have to be read again.
        """
        loop = asyncio.get_running_loop()
        deadline = loop.time() + _LONGEST_FLOOD
        while self._events.receive() is not None:
            while self._events.receive() is not None:
                pass
            if self._is_flooded and loop.time() < deadline:
                await asyncio.sleep(_LULL)
        self._is_flooded = False

    def _read_events(self) -> bool:
        """Handles waiting events for a limited time, and returns whether there may be more."""
        deadline = time.monotonic() + _LONGEST_TURN
        while (data := self._events.receive()) is not None:
            self._on_events(data)
            if time.monotonic() >= deadline:
                return True
        return False

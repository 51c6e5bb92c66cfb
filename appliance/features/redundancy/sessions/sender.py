"""Keeps the connection on which our flows go to one partner."""

import asyncio
import json
import socket
import struct
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

from appliance.core.locations import SESSIONS_INTERFACE, SESSIONS_PORT
from appliance.features.redundancy.sessions.frames import TIME, Kind, frame
from appliance.features.redundancy.sessions.tunnel import Tunnel

_SILENCE_BEFORE_DETOUR = 2.0
_SILENCE_BEFORE_CLOSING = 15.0
_CONNECT_TIMEOUT = 2.0
_RETRY_DELAY = 0.25
_LONGEST_QUEUE = 512 * 2**20


class Connection:
    def __init__(self, transport: asyncio.WriteTransport) -> None:
        self.has_copy = False  # All our flows have been written to it once.
        self.is_complete = False  # No news of them has been lost since.
        self.confirmed = 0.0
        self._transport = transport
        self._zones: Mapping[int, str] = {}
        # What is still unsent when we give up is out of date, so Linux must not go on trying to deliver it.
        transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    def write(self, data: bytes) -> None:
        if self._transport.get_write_buffer_size() > _LONGEST_QUEUE:
            self._transport.abort()
        if not self._transport.is_closing():
            self._transport.write(data)

    def name_zones(self, zones: Mapping[int, str]) -> None:
        """Tells the partner which VRF has which zone, unless it knows."""
        if zones is not self._zones and zones != self._zones:
            self.write(frame(Kind.ZONES, json.dumps(zones).encode()))
        self._zones = zones


class Sender:
    def __init__(self, partner: str, address: str, tunnel: Tunnel, is_master: Callable[[], bool]) -> None:
        self.ways: list[str] = []  # the partner's addresses on the links
        self.connection: Connection | None = None
        self._partner = partner
        self._address = address
        self._tunnel = tunnel
        self._is_master = is_master
        self._last_heard = 0.0

    @property
    def silence(self) -> float:
        return time.monotonic() - self._last_heard

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._find_a_way())
            while True:
                with suppress(OSError, EOFError):
                    await self._converse()
                await asyncio.sleep(_RETRY_DELAY)

    async def _find_a_way(self) -> None:
        """Tries each of the partner's addresses in turn while it is silent, since one of the links may be dead."""
        turn = 0
        while True:
            if self.ways and self.silence > _SILENCE_BEFORE_DETOUR:
                await asyncio.to_thread(self._tunnel.aim, self._partner, self.ways[turn % len(self.ways)])
                turn += 1
                await asyncio.sleep(_SILENCE_BEFORE_DETOUR)
            else:
                await asyncio.sleep(max(_RETRY_DELAY, _SILENCE_BEFORE_DETOUR - self.silence))

    async def _converse(self) -> None:
        async with asyncio.timeout(_CONNECT_TIMEOUT):
            reader, writer = await asyncio.open_connection(f"{self._address}%{SESSIONS_INTERFACE}", SESSIONS_PORT)
        try:
            connection = self.connection = Connection(writer.transport)
            if self._is_master():
                connection.write(frame(Kind.AFRESH))
            while True:
                self._last_heard = time.monotonic()
                async with asyncio.timeout(_SILENCE_BEFORE_CLOSING):
                    [connection.confirmed] = TIME.unpack(await reader.readexactly(TIME.size))
        finally:
            self.connection = None
            writer.transport.abort()

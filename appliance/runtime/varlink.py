"""Speaks varlink over asyncio's streams."""

import asyncio
import json
from collections import deque
from collections.abc import AsyncIterator
from itertools import count
from pathlib import Path
from typing import Self

from appliance.core.errors import Refused
from appliance.core.varlink import END, Json, encode

MAX_MESSAGE = 128 * 2**20
_MESSAGES_PER_TURN = 32


class Disconnected(Refused):
    kind = "unavailable"

    def __init__(self) -> None:
        super().__init__("the dataplane is not running", 'see "journalctl -u appliance-dataplane"')


async def messages(reader: asyncio.StreamReader) -> AsyncIterator[Json]:
    """Yields each message, until the other side hangs up or sends something that is not varlink."""
    try:
        for number in count(1):
            if not isinstance(message := json.loads((await reader.readuntil(END))[:-1]), dict):
                return
            yield message
            # Reading buffered data never lets other tasks run, so a flood of messages would starve them.
            if number % _MESSAGES_PER_TURN == 0:
                await asyncio.sleep(0)
    except (asyncio.IncompleteReadError, asyncio.LimitOverrunError, OSError, ValueError, RecursionError):
        return


class Client:
    """A varlink client. It sends each call at once, so calls take effect in the order in which they are made."""

    def __init__(self, interface: str, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._interface = interface
        self._reader = reader
        self._writer = writer
        self._unanswered: deque[asyncio.Future[Json]] = deque()

    @classmethod
    async def connect(cls, interface: str, path: Path, longest: int = MAX_MESSAGE) -> Self:
        return cls(interface, *await asyncio.open_unix_connection(path, limit=longest))

    def call(self, method: str, parameters: Json) -> asyncio.Future[Json]:
        answer: asyncio.Future[Json] = asyncio.get_running_loop().create_future()
        if self._writer.is_closing():
            answer.set_exception(Disconnected())
        else:
            self._writer.write(encode({"method": f"{self._interface}.{method}", "parameters": parameters}))
            self._unanswered.append(answer)
        return answer

    async def read_answers(self) -> None:
        """Hands each reply to the call that waits for it, until the connection ends."""
        async for reply in messages(self._reader):
            answer, parameters = self._unanswered.popleft(), reply.get("parameters") or {}
            if answer.cancelled():
                continue
            if "error" in reply:
                answer.set_exception(Refused(parameters.get("reason") or f"{reply['error']} {parameters}"))
            else:
                answer.set_result(parameters)

    async def stream(self, method: str) -> AsyncIterator[Json]:
        """Yields the replies to a call with `more`. It needs a connection on which `read_answers` does not run."""
        self._writer.write(encode({"method": f"{self._interface}.{method}", "parameters": {}, "more": True}))
        async for reply in messages(self._reader):
            if "error" in reply:
                return
            yield reply["parameters"]

    def close(self) -> None:
        self._writer.close()
        while self._unanswered:
            if not (answer := self._unanswered.popleft()).done():
                answer.set_exception(Disconnected())

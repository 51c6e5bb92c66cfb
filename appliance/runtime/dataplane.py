"""The client for one session with the dataplane. dataplane/control/appliance.dataplane.varlink describes the calls."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from appliance.core.errors import Refused
from appliance.core.logs import log
from appliance.core.varlink import Json
from appliance.runtime.varlink import MAX_MESSAGE, Client, Disconnected

_INTERFACE = "appliance.dataplane"
# asyncio buffers up to twice this many bytes of events. Any more must wait in the dataplane.
_LONGEST_EVENT = 2**17


def _plain(value: Any) -> Any:
    """Prepares a value for JSON. Dataclasses become dicts, and fields that are None are left out."""
    if isinstance(value, str | int):
        return value
    if isinstance(value, dict):
        return {name: _plain(each) for name, each in value.items() if each is not None}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    # `asdict` would deep-copy each address, which costs more than all the other work of sending a route.
    if names := getattr(value, "__dataclass_fields__", None):
        return {name: _plain(each) for name in names if (each := getattr(value, name)) is not None}
    return value


class Dataplane:
    def __init__(
        self, tables: Client, queue_pairs: Client, events: AsyncIterator[Json], counters: Counter[str]
    ) -> None:
        self._tables = tables
        self._queue_pairs = queue_pairs
        self._events = events
        self._counters = counters
        self._last_post: asyncio.Future[Json] | None = None

    def call(self, method: str, **parameters: Any) -> asyncio.Future[Json]:
        return self._tables.call(method, _plain(parameters))

    def call_slow(self, method: str, **parameters: Any) -> asyncio.Future[Json]:
        """Makes a call on a separate socket, so that table updates do not wait for it.

        It is for creating and starting queue pairs, which takes milliseconds.
        """
        return self._queue_pairs.call(method, _plain(parameters))

    def post(self, method: str, **parameters: Any) -> asyncio.Future[Json]:
        """Makes a call that the caller need not wait for. If the dataplane refuses it, that is logged and counted."""
        self._last_post = self.call(method, **parameters)
        self._last_post.add_done_callback(partial(self._check, method))
        return self._last_post

    async def flush(self) -> None:
        """Waits until every posted call has taken effect."""
        if posted := self._last_post:
            await asyncio.wait([posted])
            if not posted.cancelled() and isinstance(posted.exception(), Disconnected):
                raise Disconnected

    async def events(self) -> AsyncIterator[Json]:
        async for reply in self._events:
            yield reply["event"]

    def _check(self, method: str, answer: asyncio.Future[Json]) -> None:
        with suppress(Disconnected, asyncio.CancelledError):
            try:
                refusals = answer.result().get("refused") or []
            except Disconnected:
                raise
            except Refused as refusal:
                refusals = [refusal.message]
            if refusals:
                self._counters["dataplane_refusals"] += len(refusals)
                log.warning("the dataplane refused a call", method=method, reason=refusals[0], count=len(refusals))


@asynccontextmanager
async def connect(path: Path, counters: Counter[str]) -> AsyncIterator[Dataplane]:
    """Connects to the dataplane, or raises Disconnected. Once this has yielded, no event is missed."""
    clients: list[Client] = []
    readers: list[asyncio.Task[None]] = []

    def close_all(_: object = None) -> None:
        for client in clients:
            client.close()

    try:
        try:
            for longest in (MAX_MESSAGE, MAX_MESSAGE, _LONGEST_EVENT):
                clients.append(await Client.connect(_INTERFACE, path, longest))
        except OSError:
            raise Disconnected from None
        tables, queue_pairs, watcher = clients
        for client in (tables, queue_pairs):
            readers.append(asyncio.create_task(client.read_answers()))
            readers[-1].add_done_callback(close_all)
        events = watcher.stream("Watch")
        if await anext(events, None) is None:
            raise Disconnected
        yield Dataplane(tables, queue_pairs, events, counters)
    finally:
        close_all()
        for reader in readers:
            reader.cancel()

"""One session with the dataplane. dataplane/control/appliance.dataplane.varlink describes the calls."""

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
# Twice this is what waits here, before the dataplane has to keep the rest.
_LONGEST_EVENT = 2**17


def _plain(value: Any) -> Any:
    """Dataclasses become objects, and what is None is left out."""
    if isinstance(value, str | int):
        return value
    if isinstance(value, dict):
        return {name: _plain(each) for name, each in value.items() if each is not None}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    # Not by `asdict`, whose deep copy of each address costs more than all else on a route's way.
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
        """For making and starting QPs, which takes milliseconds that table updates should not wait for."""
        return self._queue_pairs.call(method, _plain(parameters))

    def post(self, method: str, **parameters: Any) -> asyncio.Future[Json]:
        """A call whose answer nobody needs. A refusal is logged and counted."""
        self._last_post = self.call(method, **parameters)
        self._last_post.add_done_callback(partial(self._check, method))
        return self._last_post

    async def flush(self) -> None:
        """Returns once all that was posted has taken effect."""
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
    """Raises Disconnected if nothing listens. No event is missed from the moment that this yields."""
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

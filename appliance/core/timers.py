"""The clock and the timers that drive the state machines under asyncio."""

import asyncio
from collections.abc import Callable
from contextlib import suppress


def now() -> float:
    return asyncio.get_running_loop().time()


class Alarm:
    """A timer that calls `ring` with the current time. If it is set several times, the earliest deadline wins."""

    def __init__(self, ring: Callable[[float], None]) -> None:
        self._ring = ring
        self._timer: asyncio.TimerHandle | None = None

    def set(self, deadline: float | None) -> None:
        if deadline is not None and (self._timer is None or deadline < self._timer.when()):
            self.cancel()
            self._timer = asyncio.get_running_loop().call_at(deadline, self._fire, deadline)

    def cancel(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _fire(self, deadline: float) -> None:
        self._timer = None
        self._ring(max(now(), deadline))


async def wait_for(event: asyncio.Event, timeout: float | None) -> None:
    """Waits for the event or the timeout, whichever comes first, and clears the event."""
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout):
            await event.wait()
    event.clear()


async def wait_until(condition: Callable[[], bool], progress: asyncio.Event, timeout: float) -> bool:
    """Waits until the condition holds or the timeout passes, and returns whether it holds.

    The condition is tested again each time that `progress` is set.
    """
    deadline = now() + timeout
    while not condition() and now() < deadline:
        await wait_for(progress, deadline - now())
    return condition()

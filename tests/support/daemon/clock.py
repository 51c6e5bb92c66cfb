"""Provides an event loop whose clock can run fast, so that a test need not wait for timers in real time."""

import asyncio
import selectors
import time
from contextlib import contextmanager

PACE = 10


class _Selector(selectors.EpollSelector):
    def __init__(self):
        super().__init__()
        self.is_hurried, self.jobs, self.gained = False, set(), 0.0

    def select(self, timeout=None):
        if not self.is_hurried or self.jobs or not timeout:
            return super().select(timeout)
        start, limit = time.monotonic(), timeout / PACE
        events = super().select(limit)
        self.gained += (PACE - 1) * min(time.monotonic() - start, limit)
        return events


class Loop(asyncio.SelectorEventLoop):
    def __init__(self):
        self._waiting = _Selector()
        super().__init__(self._waiting)

    def time(self):
        return super().time() + self._waiting.gained

    def run_in_executor(self, *arguments):
        self._waiting.jobs.add(job := super().run_in_executor(*arguments))
        job.add_done_callback(self._waiting.jobs.discard)
        return job

    @contextmanager
    def hurried(self):
        """Makes the clock run fast during the block.

        It does so only while the loop and its threads are idle, so slow work never causes a timeout.
        """
        self._waiting.is_hurried = True
        self.call_soon_threadsafe(lambda: None)
        try:
            yield
        finally:
            self._waiting.is_hurried = False

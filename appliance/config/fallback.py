"""Keeps the config that the gateway goes back to if a change is not confirmed in time.

The fallback file lies beside the config file for exactly as long as the change is unconfirmed. Going back is therefore
a single rename, which a full disk cannot prevent and a power cut cannot leave half done.
"""

import asyncio
import json
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Protocol

from appliance.config import store
from appliance.core import files
from appliance.core.errors import Refused
from appliance.core.files import StagedFile


@dataclass(frozen=True, slots=True)
class Unconfirmed:
    action: str
    user: str | None
    seconds: int
    deadline: float  # in wall-clock time, since no other clock survives a reboot


class Companion(Protocol):
    """Other files that an unconfirmed change has replaced, and that stay or go with it. Both methods block."""

    def keep(self) -> None: ...

    def undo(self) -> None: ...


class Fallback:
    def __init__(self, config_file: Path) -> None:
        self.waiting: Unconfirmed | None = None
        self.companion: Companion | None = None  # It stays until its files have been kept or put back.
        self._config_file = config_file.resolve()
        self._file = self._config_file.with_name("fallback.yaml")
        self._record = self._config_file.with_name("fallback.json")
        self._due = 0.0

    @property
    def seconds_left(self) -> float:
        return max(0.0, self._due - time.monotonic())

    def exists(self) -> bool:
        return self._file.exists()

    def expire(self) -> None:
        self._due = 0.0

    def text(self) -> str:
        return store.read_text(self._file)

    def load(self) -> None:
        if not self.exists():
            return
        with suppress(Refused):
            if self.text() == store.read_text(self._config_file):  # The change was never saved.
                self.drop()
                return
        try:
            self._start(Unconfirmed(**json.loads(store.read_text(self._record))))
        except (Refused, ValueError, TypeError):
            self._start(Unconfirmed("a change", None, 0, 0))

    def keep(self, text: str, action: str, user: str | None, seconds: int) -> None:
        waiting = Unconfirmed(action, user, seconds, time.time() + seconds)
        StagedFile(self._record, json.dumps(asdict(waiting))).commit()
        StagedFile(self._file, text, like=self._config_file).commit()
        self._start(waiting)

    def restore(self) -> None:
        files.move(self._file, self._config_file)
        self._end()

    def drop(self) -> None:
        files.remove(self._file)
        self._end()

    async def part_with(self, last_step: Callable[[], None]) -> None:
        """Runs the companion's `keep` or `undo`. Whatever of its files is unsettled after that has been left behind."""
        try:
            await asyncio.to_thread(last_step)
        finally:
            self.companion = None

    def _start(self, waiting: Unconfirmed) -> None:
        # If the wall clock has been set back, the change still gets no more time than was asked for.
        self._due = time.monotonic() + min(waiting.seconds, waiting.deadline - time.time())
        self.waiting = waiting

    def _end(self) -> None:
        self.waiting = None
        with suppress(OSError):
            self._record.unlink()

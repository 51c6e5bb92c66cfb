"""The paths from a link to its peers' ports."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from appliance.addresses import Gid
from appliance.fabric.deadlines import Deadlines
from appliance.fabric.sa import records
from appliance.fabric.sa.events import PathFailed, PathFound, SaEvent
from appliance.fabric.sa.records import MemberRecord, PathRecord
from appliance.fabric.sa.refusals import explain_path
from appliance.fabric.sa.requests import Answer, Requests, back_off

# A restarted subnet manager may not have found the peer yet, but one that keeps refusing is believed.
REFRESH_REFUSALS = 4


@dataclass
class _Entry:
    record: PathRecord | None = None
    problem: str | None = None
    failures: int = 0
    not_before: float = 0.0


class Paths:
    """Holds one entry for each port that was asked for and not forgotten."""

    def __init__(
        self, port_gid: Gid, requests: Requests, emit: Callable[[SaEvent], None], counters: Counter[str]
    ) -> None:
        self._port_gid = port_gid
        self._requests = requests
        self._emit = emit
        self._counters = counters
        self._entries: dict[Gid, _Entry] = {}
        self._retries: Deadlines[Gid] = Deadlines()
        self.broadcast: MemberRecord | None = None

    @property
    def deadline(self) -> float | None:
        return self._retries.earliest

    def record(self, gid: Gid) -> PathRecord | None:
        return entry.record if (entry := self._entries.get(gid)) else None

    def problem(self, gid: Gid) -> str | None:
        return entry.problem if (entry := self._entries.get(gid)) else None

    def want(self, gid: Gid, now: float) -> None:
        entry = self._entries.setdefault(gid, _Entry())
        if entry.record is None:
            if now < entry.not_before:
                self._emit(PathFailed(gid))
            elif gid not in self._requests:
                self._query(gid, now)

    def refresh(self, gid: Gid, now: float) -> None:
        """The old path stays in use until there is a new one."""
        entry = self._entries.get(gid)
        if entry and now >= entry.not_before and gid not in self._requests:
            self._query(gid, now)

    def refresh_all(self, now: float) -> None:
        for gid, entry in self._entries.items():
            entry.failures = 0
            self._query(gid, now)

    def forget(self, gid: Gid) -> None:
        self._entries.pop(gid, None)
        self._retries.discard(gid)
        self._requests.cancel(gid)

    def suspend(self) -> None:
        self.broadcast = None
        for gid in list(self._entries):
            self.forget(gid)

    def on_timer(self, now: float) -> None:
        for gid in self._retries.take_due(now):
            self._query(gid, now)

    def _query(self, gid: Gid, now: float) -> None:
        self._retries.discard(gid)
        if self.broadcast:
            self._counters["sa_path_queries"] += 1
            query = records.find_path(gid, self._port_gid, self.broadcast)
            self._requests.submit(gid, query, partial(self._on_answer, gid), now)

    def _on_answer(self, gid: Gid, answer: Answer, now: float) -> None:
        entry = self._entries[gid]
        if answer.path:
            self._entries[gid] = _Entry(answer.path)
            if answer.path != entry.record:
                self._emit(PathFound(gid))
            return
        self._counters["sa_path_failures"] += 1
        entry.failures += 1
        entry.problem = explain_path(answer.status)
        entry.not_before = now + back_off(entry.failures)
        if entry.record is None:
            self._emit(PathFailed(gid))
        elif not answer.refused or entry.failures < REFRESH_REFUSALS:
            self._retries.set(gid, entry.not_before)

"""Asks the SA for the paths from a link to its peers' ports, and keeps them up to date."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from appliance.core.addresses import Gid
from appliance.fabric.deadlines import Deadlines
from appliance.fabric.mad import RATE_GBPS
from appliance.fabric.sa import records
from appliance.fabric.sa.events import PathFailed, PathFound, SaEvent
from appliance.fabric.sa.lanes import Lane
from appliance.fabric.sa.prompts import Prompts
from appliance.fabric.sa.records import MemberRecord, PathRecord
from appliance.fabric.sa.refusals import explain_path
from appliance.fabric.sa.requests import Answer, Requests, back_off

# A subnet manager that has just restarted may not have found the peer yet. So we ask for a known path until it has been
# refused this many times, and keep using the old path.
REFRESH_REFUSALS = 4
# However often a port seems to change, we wait at least this many seconds between queries for its path.
DOUBT_INTERVAL = 0.5


@dataclass
class _Entry:
    record: PathRecord | None = None
    problem: str | None = None
    failures: int = 0
    not_before: float = 0.0
    doubted_at: float = float("-inf")
    reported_gone: bool = False


class Paths:
    """Holds one entry for each port, from when its path is first wanted until `forget` is called."""

    def __init__(
        self,
        port_gid: Gid,
        requests: Requests,
        prompts: Prompts,
        emit: Callable[[SaEvent], None],
        counters: Counter[str],
    ) -> None:
        self._port_gid = port_gid
        self._prompts = prompts
        self._requests = requests
        self._emit = emit
        self._counters = counters
        self._entries: dict[Gid, _Entry] = {}
        self._retries: Deadlines[Gid] = Deadlines()
        self.broadcast: MemberRecord | None = None
        self.understated_gbps: float | None = None  # the rate that the subnet manager gives our port, if too low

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
                self._query(gid, Lane.PATH, now)

    def adopt(self, record: PathRecord, now: float) -> None:
        """Uses a path from before applianced restarted, until the subnet manager gives a different one."""
        entry = self._entries.setdefault(record.dgid, _Entry())
        if entry.record is None:
            entry.record = record
            self._emit(PathFound(record.dgid))
            self._query(record.dgid, Lane.REFRESH, now)
            self._prompts.begin(record.dgid, now)  # The subnet manager may have changed while we were away.

    def refresh(self, gid: Gid, now: float) -> None:
        """Asks for a path again. The old path stays in use until there is a new one."""
        entry = self._entries.get(gid)
        if entry and now >= entry.not_before and gid not in self._requests:
            self._query(gid, Lane.PATH, now)

    def invalidate(self, gid: Gid, now: float, *, reported_gone: bool = False) -> None:
        """Asks for a path again because its port has come, gone or moved.

        This ends any back-off, and replaces a query that is under way, whose answer may be out of date.
        """
        if entry := self._entries.get(gid):
            entry.failures, entry.not_before, entry.reported_gone = 0, 0.0, reported_gone
            if now < entry.doubted_at + DOUBT_INTERVAL:
                self._retries.set(gid, entry.doubted_at + DOUBT_INTERVAL)
            else:
                entry.doubted_at = now
                self._query(gid, Lane.PATH, now)

    def refresh_all(self, now: float) -> None:
        """Asks for all paths again, and prompts the hosts to do so too, since their paths to us are just as old."""
        for gid, entry in self._entries.items():
            entry.failures = 0
            self._query(gid, Lane.REFRESH if entry.record else Lane.PATH, now)
            if entry.record:
                self._prompts.begin(gid, now)

    def check_own_rate(self, port_gbps: float, now: float) -> None:
        """Asks for the path to our own port, to learn whether the subnet manager's rates can be believed.

        A subnet manager that does not know a link's speed reports an older one, and an adapter would pace to that.
        """
        if self.broadcast:
            query = records.find_path(self._port_gid, self._port_gid, self.broadcast)
            self._requests.submit(self, query, partial(self._on_own_path, port_gbps), Lane.MEMBER, now)

    def _on_own_path(self, port_gbps: float, answer: Answer, _: float) -> None:
        if answer.path is None:
            return
        was_believed, stated = self.understated_gbps is None, RATE_GBPS.get(answer.path.rate)
        self.understated_gbps = stated if stated and stated < port_gbps else None
        if was_believed != (self.understated_gbps is None):
            for gid in (gid for gid, entry in self._entries.items() if entry.record):
                self._emit(PathFound(gid))

    def forget(self, gid: Gid) -> None:
        self._entries.pop(gid, None)
        self._retries.discard(gid)
        self._requests.cancel(gid)
        self._prompts.forget(gid)

    def suspend(self) -> None:
        self.broadcast = None
        for gid in list(self._entries):
            self.forget(gid)

    def on_timer(self, now: float) -> None:
        for gid in self._retries.take_due(now):
            self._query(gid, Lane.PATH, now)

    def _query(self, gid: Gid, lane: Lane, now: float) -> None:
        self._retries.discard(gid)
        if self.broadcast:
            self._counters["sa_path_queries"] += 1
            query = records.find_path(gid, self._port_gid, self.broadcast)
            self._requests.submit(gid, query, partial(self._on_answer, gid), lane, now)

    def _on_answer(self, gid: Gid, answer: Answer, now: float) -> None:
        entry = self._entries[gid]
        if answer.path:
            is_in_doubt = entry.reported_gone and gid in self._retries  # This answer is older than the report.
            self._entries[gid] = _Entry(answer.path, doubted_at=entry.doubted_at, reported_gone=is_in_doubt)
            if answer.path != entry.record:
                self._emit(PathFound(gid))
            return
        self._counters["sa_path_failures"] += 1
        entry.failures += 1
        entry.problem = explain_path(answer.status)
        entry.not_before = now + back_off(entry.failures)
        if entry.reported_gone and answer.refused:
            entry.record = None
        if entry.record is None:
            self._emit(PathFailed(gid))
        elif gid not in self._retries and (not answer.refused or entry.failures < REFRESH_REFUSALS):
            self._retries.set(gid, entry.not_before)

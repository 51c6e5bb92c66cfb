"""A link's standing with the subnet manager. It begins and ends with the broadcast group."""

from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from appliance.fabric.port import Port
from appliance.fabric.sa import records
from appliance.fabric.sa.events import LinkJoined, LinkLost, SaEvent, SendToSa
from appliance.fabric.sa.groups import Groups
from appliance.fabric.sa.paths import Paths
from appliance.fabric.sa.records import JoinState, MemberRecord, Status
from appliance.fabric.sa.refusals import explain_broadcast
from appliance.fabric.sa.requests import Answer, Requests, back_off

# A subnet manager can forget us without a word.
REJOIN_INTERVAL = 60.0


class Subnet:
    def __init__(self, port: Port, pkey: int, tids: Iterator[int], counters: Counter[str]) -> None:
        self.port = port
        self.events: deque[SaEvent] = deque()
        self.broadcast: MemberRecord | None = None
        # Why the last join failed. If the subnet manager is merely silent, a joined link carries on.
        self.problem: str | None = None
        self._pkey = pkey
        self._mgid = records.broadcast_mgid(pkey)
        self._counters = counters
        self._requests = Requests(tids, lambda mad: self.events.append(SendToSa(mad)))
        self.groups = Groups(port.gid, self._requests, self.events.append, counters)
        self.paths = Paths(port.gid, self._requests, self.events.append, counters)
        self._due: float | None = None
        self._failures = 0
        self._refusals = 0
        self._paths_doubtful = False

    @property
    def deadline(self) -> float | None:
        deadlines = (self._due, self._requests.deadline, self.groups.deadline, self.paths.deadline)
        return min((each for each in deadlines if each is not None), default=None)

    def register(self, now: float) -> None:
        """Joins for the first time, or because the subnet manager is new or has asked for it."""
        self._paths_doubtful = True
        self._failures = 0
        self._join(now)

    def leave(self) -> None:
        """Says goodbye without waiting for an answer."""
        self.groups.leave_all()
        if self.broadcast:
            self._requests.send_once(records.leave(self._mgid, self.port.gid, JoinState.FULL))

    def on_mad(self, mad: bytes, now: float) -> bool:
        return self._requests.on_mad(mad, now)

    def on_timer(self, now: float) -> None:
        self._requests.on_timer(now)
        self.groups.on_timer(now)
        self.paths.on_timer(now)
        if self._due is not None and self._due <= now:
            self._join(now)
        self._requests.fill_window(now)

    def _join(self, now: float) -> None:
        self._due = None
        self._requests.submit(self._mgid, records.join_broadcast(self.port.gid, self._pkey), self._on_answer, now)

    def _on_answer(self, answer: Answer, now: float) -> None:
        if answer.member:
            self._on_joined(replace(answer.member, join_state=JoinState.FULL), now)
        elif answer.status == Status.INVALID_REQUEST:
            # The status does not say what is wrong, but the group's MTU and rate may.
            self._requests.submit(self._mgid, records.inspect(self._mgid), partial(self._on_inspected, answer), now)
        else:
            self._on_failure(answer, None, now)

    def _on_inspected(self, refusal: Answer, answer: Answer, now: float) -> None:
        self._on_failure(refusal, answer.member, now)

    def _on_joined(self, broadcast: MemberRecord, now: float) -> None:
        changed = broadcast != self.broadcast
        self.broadcast = self.paths.broadcast = broadcast
        self.problem, self._failures, self._refusals = None, 0, 0
        self._due = now + REJOIN_INTERVAL
        if changed:
            self.events.append(LinkJoined(broadcast))
        self.groups.rejoin(broadcast, now)
        if changed or self._paths_doubtful:
            self._paths_doubtful = False
            self.paths.refresh_all(now)

    def _on_failure(self, answer: Answer, group: MemberRecord | None, now: float) -> None:
        self._counters["sa_join_failures"] += 1
        self.problem = explain_broadcast(answer.status, self.port, self._pkey, group)
        self._paths_doubtful = True
        self._failures += 1
        self._refusals += answer.refused
        self._due = now + back_off(self._failures)
        # One refusal may come from a subnet manager that is still starting.
        if self.broadcast and self._refusals > 1:
            self.broadcast = None
            self.groups.suspend()
            self.paths.suspend()
            self.events.append(LinkLost())

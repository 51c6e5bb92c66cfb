"""Joins and leaves a link's multicast groups, other than the broadcast group."""

from collections import Counter, OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from appliance.core.addresses import Gid
from appliance.fabric.deadlines import Deadlines
from appliance.fabric.sa import records
from appliance.fabric.sa.events import GroupGone, GroupJoined, SaEvent
from appliance.fabric.sa.lanes import Lane
from appliance.fabric.sa.records import JoinState, MemberRecord
from appliance.fabric.sa.refusals import explain
from appliance.fabric.sa.requests import Answer, Requests, back_off

MAX_SEND_ONLY = 1024
# A send-only membership expires after this many seconds. It does not keep the group alive, so the group may be deleted
# and its MLID given to another.
SEND_ONLY_LIFETIME = 30.0
# A solicited-node group is needed only for a moment, and UFM allows a port only 128 groups. We leave one as soon as
# Linux has resolved the address, and after this many seconds if a bridge has joined it for another host.
SOLICITING_LIFETIME = 5.0
# If a group did not exist, we do not ask again for this many seconds, unless the subnet manager reports its creation.
ABSENCE_LIFETIME = 3.0


@dataclass
class _Group:
    wanted: JoinState
    held: JoinState = JoinState.NONE
    record: MemberRecord | None = None
    failures: int = 0
    problem: str | None = None


class Groups:
    def __init__(
        self, port_gid: Gid, requests: Requests, emit: Callable[[SaEvent], None], counters: Counter[str]
    ) -> None:
        # We forward multicast to these groups. Their send-only memberships are renewed when they expire, so that no
        # packet has to wait for a join.
        self.steady: set[Gid] = set()
        self._port_gid = port_gid
        self._requests = requests
        self._emit = emit
        self._counters = counters
        self._groups: dict[Gid, _Group] = {}
        self._due: Deadlines[Gid] = Deadlines()  # when to retry a full join, or when a send-only one expires
        self._broadcast: MemberRecord | None = None
        # Both are ordered oldest first. The rate limit on joins bounds the size of `_absent_until`.
        self._senders: OrderedDict[Gid, None] = OrderedDict()
        self._absent_until: OrderedDict[Gid, float] = OrderedDict()

    @property
    def deadline(self) -> float | None:
        return self._due.earliest

    def missing(self) -> dict[Gid, str | None]:
        """Returns the groups that we should receive but have not joined, each with the reason if that is known."""
        return {
            mgid: group.problem
            for mgid, group in self._groups.items()
            if group.wanted is JoinState.FULL and JoinState.FULL not in group.held
        }

    def set_memberships(self, mgids: set[Gid], now: float) -> None:
        for mgid in [mgid for mgid, group in self._groups.items() if group.wanted is JoinState.FULL]:
            if mgid not in mgids:
                self._leave(mgid, now)
        for mgid in sorted(mgids):
            group = self._groups.setdefault(mgid, _Group(JoinState.NONE))
            if group.wanted is not JoinState.FULL:
                group.wanted = JoinState.FULL
                self._senders.pop(mgid, None)
                self._absent_until.pop(mgid, None)
                self._join(mgid, now)

    def want_to_send(self, mgid: Gid, now: float) -> None:
        if group := self._groups.get(mgid):
            if group.record:
                self._emit(GroupJoined(group.record, JoinState.FULL in group.held))
            elif group.problem:
                self._emit(GroupGone(mgid))
        elif self._broadcast is None or now < self._absent_until.get(mgid, now):
            self._emit(GroupGone(mgid))
        elif self._make_room_to_send(now):
            self._groups[mgid], self._senders[mgid] = _Group(JoinState.SEND_ONLY), None
            self._join(mgid, now)
        else:
            self._counters["sa_send_only_overflows"] += 1
            self._emit(GroupGone(mgid))

    def _make_room_to_send(self, now: float) -> bool:
        """Returns whether another send-only group can be joined, and leaves the oldest one if the table is full.

        Otherwise a large cluster could resolve only MAX_SEND_ONLY IPv6 hosts in each SEND_ONLY_LIFETIME.
        """
        if self._requests.backlog(Lane.SENDER) >= MAX_SEND_ONLY:
            return False
        if len(self._senders) >= MAX_SEND_ONLY:
            oldest = next((mgid for mgid in self._senders if mgid not in self.steady), None)
            if oldest is None or not self._groups[oldest].held:
                return False
            self._leave(oldest, now)
        return True

    def done_sending(self, mgid: Gid, now: float) -> None:
        if mgid in self._senders and mgid not in self.steady:
            self._leave(mgid, now)

    def on_created(self, mgid: Gid) -> None:
        self._absent_until.pop(mgid, None)

    def on_deleted(self, mgid: Gid, now: float) -> None:
        """Handles the report that a group was deleted, after which its MLID may be given to another group.

        The report may be out of date, so we try to join the group again instead of dropping it.
        """
        if (group := self._groups.get(mgid)) and group.held:
            self._join(mgid, now)

    def rejoin(self, broadcast: MemberRecord, now: float) -> None:
        """Joins every group again. The groups stay in use while the joins are under way."""
        self._broadcast = broadcast
        self._absent_until.clear()
        for mgid in self._groups:
            self._join(mgid, now)

    def suspend(self) -> None:
        """Forgets all memberships when the link goes down, and remembers only which groups we want to receive."""
        self._broadcast = None
        for mgid in self._groups:
            self._requests.cancel(mgid)
            self._due.discard(mgid)
        self._senders.clear()
        full = [mgid for mgid, group in self._groups.items() if group.wanted is JoinState.FULL]
        self._groups = {mgid: _Group(JoinState.FULL) for mgid in full}

    def leave_all(self) -> None:
        for mgid, group in self._groups.items():
            if group.held:
                self._requests.send_once(records.leave(mgid, self._port_gid, group.held))

    def on_timer(self, now: float) -> None:
        for mgid in self._due.take_due(now):
            if self._groups[mgid].wanted is JoinState.FULL or mgid in self.steady:
                self._join(mgid, now)
            else:
                self._leave(mgid, now)

    def _join(self, mgid: Gid, now: float) -> None:
        group = self._groups[mgid]
        if group.wanted is JoinState.FULL:
            self._due.discard(mgid)
        if self._broadcast:
            query = records.join(mgid, self._port_gid, group.wanted, self._broadcast)
            self._requests.submit(mgid, query, partial(self._on_answer, mgid), _lane(group), now)

    def _on_answer(self, mgid: Gid, answer: Answer, now: float) -> None:
        group = self._groups[mgid]
        if answer.member:
            is_news = group.record is None or group.record.path != answer.member.path or group.wanted not in group.held
            group.held |= group.wanted
            group.record, group.failures, group.problem = answer.member, 0, None
            if group.wanted is JoinState.SEND_ONLY and mgid not in self._due:
                self._due.set(mgid, now + (SOLICITING_LIFETIME if _is_solicited_node(mgid) else SEND_ONLY_LIFETIME))
            if is_news:
                self._emit(GroupJoined(answer.member, receive=group.wanted is JoinState.FULL))
        elif group.wanted is JoinState.SEND_ONLY:
            # This failure is normal. It means that nobody listens to the group.
            if answer.refused or not group.held:
                self._counters["sa_send_only_failures"] += 1
                del self._groups[mgid], self._senders[mgid]
                self._note_absence(mgid, now)
                self._due.discard(mgid)
                self._emit(GroupGone(mgid))
        else:
            self._counters["sa_join_failures"] += 1
            group.failures += 1
            group.problem = explain(answer.status)
            self._due.set(mgid, now + back_off(group.failures))
            if answer.refused:
                group.held, group.record = JoinState.NONE, None
                self._emit(GroupGone(mgid))

    def _leave(self, mgid: Gid, now: float) -> None:
        group = self._groups.pop(mgid)
        self._senders.pop(mgid, None)
        self._due.discard(mgid)
        self._emit(GroupGone(mgid))
        if self._broadcast:
            # We leave even if our join is still unanswered, because it may have taken effect.
            query = records.leave(mgid, self._port_gid, group.held or group.wanted)
            # It does not queue behind the joins of other groups, which may need the room that it makes.
            self._requests.submit(mgid, query, None, Lane.MEMBER, now)

    def _note_absence(self, mgid: Gid, now: float) -> None:
        while self._absent_until and next(iter(self._absent_until.values())) <= now:
            self._absent_until.popitem(last=False)
        self._absent_until[mgid] = now + ABSENCE_LIFETIME
        self._absent_until.move_to_end(mgid)


def _is_solicited_node(mgid: Gid) -> bool:
    return mgid.packed[2:4] == b"\x60\x1b" and mgid.packed[6:13] == bytes(5) + b"\x01\xff"


def _lane(group: _Group) -> Lane:
    return Lane.MEMBER if group.wanted is JoinState.FULL else Lane.SENDER

"""Keeps a link registered with the subnet manager. Its groups and paths depend on joining the broadcast group."""

from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from appliance.core.addresses import Gid
from appliance.fabric.mad import Remote
from appliance.fabric.port import Port
from appliance.fabric.sa import records
from appliance.fabric.sa.events import LinkJoined, LinkLost, LookedFor, SaEvent, SendToSa
from appliance.fabric.sa.groups import Groups
from appliance.fabric.sa.lanes import Lane
from appliance.fabric.sa.notices import Notice, Trap
from appliance.fabric.sa.paths import Paths
from appliance.fabric.sa.prompts import Prompts
from appliance.fabric.sa.records import JoinState, MemberRecord, Query, Status
from appliance.fabric.sa.refusals import explain_broadcast
from appliance.fabric.sa.requests import Answer, OnAnswer, Requests, back_off
from appliance.fabric.sa.window import Window

# A subnet manager can restart or forget us without telling us. So we check our membership at the first interval, and
# join again at the second whatever the checks say.
CHECK_INTERVAL = 5.0
REJOIN_INTERVAL = 60.0


class Subnet:
    def __init__(self, port: Port, pkey: int, tids: Iterator[int], window: Window, counters: Counter[str]) -> None:
        self.port = port
        self.events: deque[SaEvent] = deque()
        self.broadcast: MemberRecord | None = None
        # This says why the last join failed. If the subnet manager merely does not answer, a joined link stays up.
        self.problem: str | None = None
        self.is_resumed = False  # True if the broadcast group came from saved state, not from the subnet manager.
        self._pkey = pkey
        self._mgid = records.broadcast_mgid(pkey)
        self._counters = counters
        self._requests = Requests(tids, window, lambda mad: self.events.append(SendToSa(mad)))
        self.groups = Groups(port.gid, self._requests, self.events.append, counters)
        self._check = records.LIFE_TEST if port.drops_group_queries else records.find_membership(self._mgid, port.gid)
        self._prompts = Prompts(self._check, self._requests, self.events.append)
        self.paths = Paths(port.gid, self._requests, self._prompts, self.events.append, counters)
        self._due: float | None = None
        self._rejoin_at = 0.0
        self._has_joined = False
        self._failures = 0
        self._refusals = 0
        self._paths_doubtful = False
        self._sought: Gid | None = None
        self._sought_in_vain = 0

    @property
    def deadline(self) -> float | None:
        deadlines = (
            self._due,
            self._requests.deadline,
            self.groups.deadline,
            self.paths.deadline,
            self._prompts.deadline,
        )
        return min((each for each in deadlines if each is not None), default=None)

    @property
    def is_answered(self) -> bool:
        """Returns false from the first sign that the subnet manager is new or absent, until it has answered."""
        return not (self._paths_doubtful or self._requests.is_overdue)

    @property
    def saved_state(self) -> str:
        """Returns the saved state with which a restarted applianced can carry on without a subnet manager."""
        return f"{self._identity} {self.broadcast.pack().hex() if self.broadcast else ''}"

    @property
    def _identity(self) -> str:
        port = self.port
        return f"{port.gid} {port.lid} {port.lmc} {self._pkey} {port.pkey_index(self._pkey)}"

    def resume(self, saved_state: str) -> bool:
        """Restores the saved state. Returns false if the port has changed, so that the dataplane's state is invalid."""
        identity, _, record = saved_state.rpartition(" ")
        if identity == self._identity:
            self.broadcast = self.paths.broadcast = MemberRecord.unpack(bytes.fromhex(record))
            self.is_resumed = True
        return self.is_resumed

    def is_managed_by(self, sender: Remote) -> bool:
        return sender.port_guid == self.port.guid and self.port.is_same_port(sender.path.dlid, self.port.sm_lid)

    def register(self, now: float) -> None:
        """Joins the broadcast group, at the start or because the subnet manager is new or has asked us to."""
        self._paths_doubtful = True
        self._failures = 0
        self._join(now)

    def leave(self) -> None:
        """Leaves all groups, without waiting for the SA's answers."""
        self.groups.leave_all()
        if self.broadcast:
            self._requests.send_once(records.leave(self._mgid, self.port.gid, JoinState.FULL))

    def close(self) -> None:
        """Gives up the open requests, which makes room for those of the port's other links."""
        self._requests.close()

    def look_for(self, gid: Gid | None, now: float) -> None:
        """Asks whether that port is on this fabric, now and with each check, until it is found or `gid` is None."""
        if gid != self._sought:
            self._sought, self._sought_in_vain = gid, 0
            self._requests.cancel(LookedFor)
            self._look(now)

    def _look(self, now: float) -> None:
        if self._sought and self.broadcast:
            query = records.find_path(self._sought, self.port.gid, self.broadcast)
            self._requests.submit(LookedFor, query, self._on_looked, Lane.MEMBER, now)

    def _on_looked(self, answer: Answer, _: float) -> None:
        self._sought_in_vain += answer.refused
        if answer.path:
            self._sought = None
        # One refusal may only mean that the port has just gone, or that the subnet manager has not come to it yet.
        if answer.path or self._sought_in_vain > 1:
            self.events.append(LookedFor(is_found=answer.path is not None))

    def on_mad(self, mad: bytes, now: float) -> bool:
        return self._requests.on_mad(mad, now)

    def is_concerned_by(self, notice: Notice) -> bool:
        """A port hears of the groups of all its partitions. An MGID of IPoIB has its P_Key after the first 32 bits."""
        return notice.trap in {Trap.PORT_CAME, Trap.PORT_WENT} or notice.gid.packed[4:6] == self._mgid.packed[4:6]

    def on_notice(self, notice: Notice, now: float) -> None:
        match notice.trap:
            case Trap.PORT_CAME | Trap.PORT_WENT:
                self.paths.invalidate(notice.gid, now, reported_gone=notice.trap == Trap.PORT_WENT)
            case Trap.GROUP_CAME:
                self.groups.on_created(notice.gid)
            case Trap.GROUP_WENT:
                self.groups.on_deleted(notice.gid, now)

    def on_timer(self, now: float) -> None:
        self._requests.on_timer(now)
        self.groups.on_timer(now)
        self.paths.on_timer(now)
        self._prompts.on_timer(now)
        if self._due is not None and self._due <= now:
            if self.problem or now >= self._rejoin_at:
                self._join(now)
            else:
                self._ask(self._check, self._on_checked, now)
        self._requests.fill_window(now)

    def _ask(self, query: Query, on_answer: OnAnswer, now: float) -> None:
        self._due = None
        self._requests.submit(self._mgid, query, on_answer, Lane.MEMBER, now)

    def _on_checked(self, answer: Answer, now: float) -> None:
        if answer.status in {Status.NO_RECORDS, Status.SILENT}:
            self.register(now)
        else:
            self._due = now + CHECK_INTERVAL
            self._look(now)

    def _on_subscribed(self, answer: Answer, _: float) -> None:
        self._counters["sa_subscription_failures"] += answer.status != Status.OK

    def _join(self, now: float) -> None:
        self._ask(records.join_broadcast(self.port.gid, self._pkey), self._on_answer, now)

    def _on_answer(self, answer: Answer, now: float) -> None:
        if answer.member:
            self._on_joined(replace(answer.member, join_state=JoinState.FULL), now)
        elif answer.status == Status.INVALID_REQUEST and not self.port.drops_group_queries:
            # The status does not say what is wrong, but the group's MTU and rate may.
            self._ask(records.inspect(self._mgid), partial(self._on_inspected, answer), now)
        else:
            self._on_failure(answer, None, now)

    def _on_inspected(self, refusal: Answer, answer: Answer, now: float) -> None:
        self._on_failure(refusal, answer.member, now)

    def _on_joined(self, broadcast: MemberRecord, now: float) -> None:
        changed = broadcast != self.broadcast or not self._has_joined
        self._has_joined = True
        self.broadcast = self.paths.broadcast = broadcast
        self.problem, self._failures, self._refusals = None, 0, 0
        self._due, self._rejoin_at = now + CHECK_INTERVAL, now + REJOIN_INTERVAL
        if changed:
            self.events.append(LinkJoined(broadcast))
        # We subscribe before asking for paths. A port that moves is then either reported, or found at its new LID.
        for trap in Trap:
            self._requests.submit(trap, records.subscribe(trap), self._on_subscribed, Lane.MEMBER, now)
        self.groups.rejoin(broadcast, now)
        self._look(now)
        if changed or self._paths_doubtful:
            self._paths_doubtful = False
            self.paths.check_own_rate(self.port.rate_gbps, now)
            self.paths.refresh_all(now)

    def _on_failure(self, answer: Answer, group: MemberRecord | None, now: float) -> None:
        self._counters["sa_join_failures"] += 1
        self.problem = explain_broadcast(answer.status, self.port, self._pkey, group)
        self._paths_doubtful = True
        self._failures += 1
        self._refusals += answer.refused
        self._due = now + back_off(self._failures)
        # The link goes down only at the second refusal, since the first may come from a subnet manager that is still
        # starting.
        if self.broadcast and self._refusals > 1:
            self.broadcast, self.is_resumed = None, False
            self.groups.suspend()
            self.paths.suspend()
            self.events.append(LinkLost())

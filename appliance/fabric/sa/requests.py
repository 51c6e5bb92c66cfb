"""Sends requests to the SA, repeats them if no answer comes, and limits how many are outstanding."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field

from appliance.fabric.layout import Malformed
from appliance.fabric.mad import MTU_BYTES, MadClass, Method, unpack_mad
from appliance.fabric.sa.lanes import Lane, Lanes
from appliance.fabric.sa.records import ClassPortInfo, InformInfo, MemberRecord, PathRecord, Query, SaHeader, Status
from appliance.fabric.sa.window import Window

# These are the timeouts of the three tries. Together they stay below the five seconds for which packets are held.
WAITS = (1.0, 1.5, 2.0)
# The kernel keeps the upper half of a transaction ID for itself.
_TID_MASK = 0xFFFF_FFFF


@dataclass(frozen=True, slots=True)
class Answer:
    status: int
    member: MemberRecord | None = None
    path: PathRecord | None = None

    @property
    def refused(self) -> bool:
        """Returns whether the SA has refused the request. A timeout or a "busy" answer is not a refusal."""
        return self.status not in {Status.OK, Status.SILENT, Status.BUSY}


type OnAnswer = Callable[[Answer, float], None]


def tid_of(mad: bytes) -> int:
    """Returns the transaction ID of an answer, as it was in the request."""
    return unpack_mad(mad, MadClass.SA)[0].tid & _TID_MASK


def back_off(failures: int) -> float:
    return float(2 ** min(failures - 1, 3))


@dataclass
class _Request:
    key: Hashable
    query: Query
    on_answer: OnAnswer | None
    tids: list[int] = field(default_factory=list)
    deadline: float = 0.0
    busy: bool = False


class Requests:
    """The queued and outstanding requests of one link.

    A request replaces any earlier one with the same key, so the queue cannot grow beyond the callers' own tables.
    """

    def __init__(self, tids: Iterator[int], window: Window, send: Callable[[bytes], None]) -> None:
        self.is_overdue = False  # True from when a request times out until the SA next answers one.
        self._tids = tids
        self._window = window
        self._send = send
        self._queued: Lanes[_Request] = Lanes()
        self._sent: dict[Hashable, _Request] = {}
        self._by_tid: dict[int, _Request] = {}

    def __contains__(self, key: Hashable) -> bool:
        return key in self._queued or key in self._sent

    def backlog(self, lane: Lane) -> int:
        return self._queued.length(lane)

    @property
    def deadline(self) -> float | None:
        deadlines = [request.deadline for request in self._sent.values()]
        if self._window.has_room and (paced := self._queued.deadline) is not None:
            deadlines.append(paced)
        return min(deadlines, default=None)

    def submit(self, key: Hashable, query: Query, on_answer: OnAnswer | None, lane: Lane, now: float) -> None:
        self.cancel(key)
        self._queued.put(key, _Request(key, query, on_answer), lane)
        self.fill_window(now)

    def send_once(self, query: Query) -> None:
        self._send(query.pack(next(self._tids) & _TID_MASK))

    def cancel(self, key: Hashable) -> None:
        self._queued.discard(key)
        if request := self._sent.pop(key, None):
            for tid in request.tids:
                del self._by_tid[tid]
            self._window.on_ended(request.tids)

    def close(self) -> None:
        for key in list(self._sent):
            self.cancel(key)
        self._window.close()

    def fill_window(self, now: float) -> None:
        while self._window.has_room and (request := self._queued.take(now)):
            self._sent[request.key] = request
            self._transmit(request, now)

    def on_mad(self, mad: bytes, now: float) -> bool:
        """Handles a MAD from the SA, and returns whether it answers one of our requests."""
        header, data = unpack_mad(mad, MadClass.SA)
        request = self._by_tid.get(header.tid & _TID_MASK)
        if request is None or header.method not in {Method.GET_RESPONSE, Method.DELETE_RESPONSE}:
            return False
        if header.status == Status.UNSUPPORTED:
            pass  # The kernel of a subnet manager that has died answers this way, so it counts as no answer.
        elif header.status & Status.BUSY:
            request.busy = True
        elif header.status or request.query.method is Method.DELETE:
            self._finish(request, Answer(header.status), now)
        else:
            self._finish(request, _read_answer(request.query, data[SaHeader.SIZE :]), now)
        return True

    def on_timer(self, now: float) -> None:
        for request in list(self._sent.values()):
            if request.deadline > now or self._sent.get(request.key) is not request:
                continue
            self.is_overdue = True
            if len(request.tids) < len(WAITS):
                self._transmit(request, now)
            else:
                self._finish(request, Answer(Status.BUSY if request.busy else Status.SILENT), now)

    def _transmit(self, request: _Request, now: float) -> None:
        # Each try needs a new transaction ID, because the kernel refuses one that is still outstanding. We accept an
        # answer to any of the tries.
        tid = next(self._tids) & _TID_MASK
        request.deadline = now + WAITS[len(request.tids)]
        self._window.on_sent(tid, is_first_try=not request.tids)
        request.tids.append(tid)
        self._by_tid[tid] = request
        self._send(request.query.pack(tid))

    def _finish(self, request: _Request, answer: Answer, now: float) -> None:
        self.cancel(request.key)
        self.is_overdue = answer.status in {Status.SILENT, Status.BUSY}
        if request.on_answer:
            request.on_answer(answer, now)
        self.fill_window(now)


def _read_answer(query: Query, data: bytes) -> Answer:
    if isinstance(query.record, InformInfo | ClassPortInfo):
        return Answer(Status.OK)
    if isinstance(query.record, PathRecord):
        path = PathRecord.unpack(data)
        if path.mtu in MTU_BYTES and 0 < path.dlid < 0xC000 and path.dgid == query.record.dgid:
            return Answer(Status.OK, path=path)
    else:
        member = MemberRecord.unpack(data)
        if member.mtu in MTU_BYTES and member.mlid >= 0xC000 and member.mgid == query.record.mgid:
            return Answer(Status.OK, member=member)
    raise Malformed("the SA's record does not answer the request")

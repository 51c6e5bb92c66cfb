"""Queues the requests to the SA, and limits their rate."""

from collections import OrderedDict, deque
from collections.abc import Hashable
from enum import Enum


class Lane(Enum):
    """A queue for one kind of request. Its value is the most requests that it may send in a second.

    The lanes take turns, so a backlog in one does not delay the others.
    """

    MEMBER = 2000  # our own memberships and subscriptions
    PATH = 5000  # paths that packets wait for, or that have probably changed
    REFRESH = 1000  # paths that have probably not changed
    SENDER = 500  # groups that we only send to; a scan of IPv6 addresses asks for many


# A lane that has been idle may send this many seconds' worth of requests at once.
BURST = 0.2


class Lanes[T]:
    def __init__(self) -> None:
        self._waiting: dict[Lane, OrderedDict[Hashable, T]] = {lane: OrderedDict() for lane in Lane}
        self._lane_of: dict[Hashable, Lane] = {}
        self._turns = deque(Lane)
        self._next_at = dict.fromkeys(Lane, -BURST)

    def __contains__(self, key: Hashable) -> bool:
        return key in self._lane_of

    def length(self, lane: Lane) -> int:
        return len(self._waiting[lane])

    @property
    def deadline(self) -> float | None:
        return min((self._next_at[lane] for lane, waiting in self._waiting.items() if waiting), default=None)

    def put(self, key: Hashable, item: T, lane: Lane) -> None:
        self.discard(key)
        self._lane_of[key] = lane
        self._waiting[lane][key] = item

    def discard(self, key: Hashable) -> None:
        if lane := self._lane_of.pop(key, None):
            del self._waiting[lane][key]

    def take(self, now: float) -> T | None:
        for _ in range(len(self._turns) if self._lane_of else 0):
            self._turns.rotate()
            lane = self._turns[0]
            if self._waiting[lane] and self._next_at[lane] <= now:
                self._next_at[lane] = max(self._next_at[lane], now - BURST) + 1 / lane.value
                key, item = self._waiting[lane].popitem(last=False)
                del self._lane_of[key]
                return item
        return None

"""Timers for the state machines. They are kept in a heap, because the earliest is needed after every event."""

import heapq
from collections.abc import Hashable, Iterator, Sequence
from itertools import count, islice

_SLACK = 64


class Deadlines[K: Hashable]:
    """Keeps one deadline for each key. A replaced or discarded deadline stays in the heap until it reaches the top."""

    def __init__(self) -> None:
        self._current: dict[K, tuple[float, int, K]] = {}
        self._heap: list[tuple[float, int, K]] = []
        self._order = count()

    def __contains__(self, key: K) -> bool:
        return key in self._current

    @property
    def earliest(self) -> float | None:
        while self._heap and self._current.get(self._heap[0][2]) is not self._heap[0]:
            heapq.heappop(self._heap)
        return self._heap[0][0] if self._heap else None

    def set(self, key: K, time: float) -> None:
        entry = self._current[key] = time, next(self._order), key
        heapq.heappush(self._heap, entry)
        if len(self._heap) > 2 * len(self._current) + _SLACK:
            self._heap = sorted(self._current.values())

    def discard(self, key: K) -> None:
        self._current.pop(key, None)

    def take_due(self, now: float) -> Iterator[K]:
        """Removes and yields the keys that are due, earliest first. The caller may change deadlines as it iterates."""
        while (time := self.earliest) is not None and time <= now:
            key = heapq.heappop(self._heap)[2]
            del self._current[key]
            yield key


class Repeats[K: Hashable]:
    """A schedule in which each key is due at once, and then once more after each of the waits."""

    def __init__(self, waits: Sequence[float]) -> None:
        self._waits = waits
        self._taken: dict[K, int] = {}  # how many times each key has been due so far
        self._due: Deadlines[K] = Deadlines()

    @property
    def earliest(self) -> float | None:
        return self._due.earliest

    def has_just_begun(self, key: K) -> bool:
        return self._taken.get(key) == 0

    def begin(self, key: K, now: float) -> None:
        self._taken[key] = 0
        self._due.set(key, now)

    def discard(self, key: K) -> None:
        self._taken.pop(key, None)
        self._due.discard(key)

    def take_due(self, now: float, most: int) -> tuple[K, ...]:
        keys = tuple(islice(self._due.take_due(now), most))
        for key in keys:
            if (taken := self._taken.pop(key)) < len(self._waits):
                self._taken[key] = taken + 1
                self._due.set(key, now + self._waits[taken])
        return keys

"""Makes the unified diff of two texts in n log n time.

difflib takes quadratic time, which means hours for a large config. This module uses the algorithm known as patience
diff. It pairs the lines that occur exactly once in each text, and keeps as many pairs as it can without changing their
order. Then it compares the stretches between those pairs in the same way.
"""

from bisect import bisect_left
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress, count
from operator import ne
from typing import TypeVar

T = TypeVar("T")

_CONTEXT = 3
# The recursion goes only this deep, because each level can cost a pass over both texts. A stretch that still differs at
# the last level is shown as removed and added in full.
_ROUNDS = 6


@dataclass(frozen=True, slots=True)
class _Stretch:
    """A range of lines in the old text, and the range that replaces it in the new text. Each excludes its end."""

    old_start: int
    old_end: int
    new_start: int
    new_end: int


def unified_diff(old: str, new: str, name: str) -> str:
    """Returns the diff, in which the old text is labelled "running" and the new text is labelled with `name`."""
    before, after = old.splitlines(), new.splitlines()
    hunks: list[list[_Stretch]] = []
    for change in _changes(before, after, _Stretch(0, len(before), 0, len(after)), _ROUNDS):
        if hunks and change.old_start - hunks[-1][-1].old_end <= 2 * _CONTEXT:
            hunks[-1].append(change)
        else:
            hunks.append([change])
    lines = [line for hunk in hunks for line in _hunk_lines(before, after, hunk)]
    return "\n".join(["--- running", f"+++ {name}", *lines, ""]) if lines else ""


def trimmed(
    old: Sequence[T], new: Sequence[T], differ: Callable[[T, T], bool] = ne
) -> tuple[int, Sequence[T], Sequence[T]]:
    """Strips the common start and end of two sequences. Returns the start's length, and what is left of each."""
    shorter = min(len(old), len(new))
    head = next(compress(count(), map(differ, old, new)), shorter)
    tail = min(shorter - head, next(compress(count(), map(differ, reversed(old), reversed(new))), shorter))
    return head, old[head : len(old) - tail], new[head : len(new) - tail]


def _changes(before: list[str], after: list[str], within: _Stretch, rounds: int) -> Iterator[_Stretch]:
    head, old, new = trimmed(before[within.old_start : within.old_end], after[within.new_start : within.new_end])
    old_start, new_start = within.old_start + head, within.new_start + head
    pairs = _in_order(_unique_pairs(old, new) or _repeated_pairs(old, new)) if old and new and rounds else []
    if not pairs:
        if old or new:
            yield _Stretch(old_start, old_start + len(old), new_start, new_start + len(new))
        return
    old_at = new_at = 0
    for old_place, new_place in [*pairs, (len(old), len(new))]:
        if old_at < old_place or new_at < new_place:
            between = _Stretch(old_start + old_at, old_start + old_place, new_start + new_at, new_start + new_place)
            yield from _changes(before, after, between, rounds - 1)
        old_at, new_at = old_place + 1, new_place + 1


def _unique_pairs(old: Sequence[str], new: Sequence[str]) -> list[tuple[int, int]]:
    """Returns the old and the new index of each line that occurs exactly once in both texts."""
    in_old, in_new = Counter(old), Counter(new)
    places = {line: place for place, line in enumerate(new) if in_new[line] == 1}
    return [(place, places[line]) for place, line in enumerate(old) if line in places and in_old[line] == 1]


def _repeated_pairs(old: Sequence[str], new: Sequence[str]) -> list[tuple[int, int]]:
    """Pairs each line's first occurrence in one text with its first in the other, then the second ones, and so on."""
    places: defaultdict[str, deque[int]] = defaultdict(deque)
    shared = set(old)
    for place, line in enumerate(new):
        if line in shared:
            places[line].append(place)
    return [(place, places[line].popleft()) for place, line in enumerate(old) if places.get(line)]


def _in_order(pairs: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Returns the longest subsequence of the pairs in which the second numbers rise. The first numbers already rise."""
    # For each length, this holds the lowest second number that a subsequence of that length can end in.
    ends: list[int] = []
    lengths = []
    for _, second in pairs:
        length = bisect_left(ends, second)
        ends[length : length + 1] = [second]
        lengths.append(length)
    series: list[tuple[int, int]] = []
    for pair, length in zip(reversed(pairs), reversed(lengths), strict=True):
        if length == len(ends) - len(series) - 1:
            series.append(pair)
    return series[::-1]


def _hunk_lines(before: list[str], after: list[str], changes: list[_Stretch]) -> Iterator[str]:
    first, last = changes[0], changes[-1]
    above, below = min(_CONTEXT, first.old_start), min(_CONTEXT, len(before) - last.old_end)
    at = first.old_start - above
    yield f"@@ -{_span(at, last.old_end + below)} +{_span(first.new_start - above, last.new_end + below)} @@"
    for change in changes:
        yield from (f" {line}" for line in before[at : change.old_start])
        yield from (f"-{line}" for line in before[change.old_start : change.old_end])
        yield from (f"+{line}" for line in after[change.new_start : change.new_end])
        at = change.old_end
    yield from (f" {line}" for line in before[at : at + below])


def _span(start: int, end: int) -> str:
    """Formats a range of lines for a hunk's header. An empty range is named by the line before it."""
    return str(end) if end - start == 1 else f"{min(start + 1, end)},{end - start}"

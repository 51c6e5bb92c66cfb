"""Tests the diff of two configs."""

import difflib
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from appliance.core.diff import unified_diff
from tests.unit.work import steps

EVERY_KEY = (Path(__file__).parent / "samples/every-key.yaml").read_text().splitlines()


def text(lines):
    return "".join(f"{line}\n" for line in lines)


def patched(old, difference):
    """Applies the diff to `old` and returns the result. It checks every line number, count and line of context."""
    new, at = [], 0
    _, *parts = re.split(r"^@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@\n", difference, flags=re.MULTILINE)
    for old_line, old_size, new_line, new_size, body in zip(*[iter(parts)] * 5, strict=True):
        taken, put = ([line[1:] for line in body.splitlines() if line[0] in signs] for signs in (" -", " +"))
        start = int(old_line) - bool(taken)
        new += old[at:start]
        assert start >= at
        assert (len(taken), len(put), len(new)) == (int(old_size or 1), int(new_size or 1), int(new_line) - bool(put))
        at = start + len(taken)
        assert old[start:at] == taken
        new += put
    return new + old[at:]


LINES = st.lists(st.sampled_from(["a", "a", "b", ""]) | st.integers(0, 30).map(str), max_size=40)


@settings(max_examples=300)
@given(LINES, LINES, LINES, LINES)
def test_it_turns_the_old_text_into_the_new(first, shared, second, last):
    old, new = first + shared + last, last + shared + second
    assert patched(old, unified_diff(text(old), text(new), "new")) == new


@given(st.dictionaries(st.integers(0, len(EVERY_KEY)), st.tuples(st.integers(0, 2), st.integers(0, 2)), max_size=6))
def test_ordinary_edits_look_as_difflib_shows_them(edits):
    new = EVERY_KEY.copy()
    for place, (removed, added) in sorted(edits.items(), reverse=True):
        new[place : place + removed] = [f"line {place}.{number}" for number in range(added)]
    usual = difflib.unified_diff(EVERY_KEY, new, "running", "new.yaml", lineterm="")
    assert unified_diff(text(EVERY_KEY), text(new), "new.yaml") == text(usual)


def changed_lines(old, new):
    return [line for line in unified_diff(text(old), text(new), "new").splitlines()[2:] if line[0] in "+-"]


def test_equal_lines_between_two_changes_are_not_shown_as_changed():
    same = ["a", "b"] * 500
    assert changed_lines(["1", *same, "2"], ["3", *same, "4"]) == ["-1", "+3", "-2", "+4"]


def test_of_lines_that_moved_the_fewest_are_shown():
    assert changed_lines([*"abcdefgh"], [*"hbcdefga"]) == ["-a", "+h", "-h", "+a"]


SHAPES = {
    "all changed": lambda size: (range(size), range(size, 2 * size)),
    "every other": lambda size: (range(size), [each + each % 2 * size for each in range(size)]),
    "reversed": lambda size: (range(size), range(size)[::-1]),
    "shuffled": lambda size: (range(size), [each * 7919 % size for each in range(size)]),
    "many equal": lambda size: ([each % 3 for each in range(size)], [each % 5 for each in range(size)]),
    # In this shape, matching one pair of unique lines makes only one more of the remaining lines unique.
    "one by one": lambda size: tuple(
        [line for each in range(size) for line in (each + 1, mark, each, mark)] for mark in "xy"
    ),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_four_times_the_lines_are_four_times_the_work(shape):
    small, big = (steps(unified_diff, *map(text, SHAPES[shape](size)), "new") for size in (500, 2000))
    assert big < 4.5 * small
    old, new = ([*map(str, lines)] for lines in SHAPES[shape](500))
    assert patched(old, unified_diff(text(old), text(new), "new")) == new

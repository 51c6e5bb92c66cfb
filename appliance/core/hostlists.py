"""Expands and writes Slurm's host lists, such as gpu[001-064,100],login1."""

import re
from collections.abc import Iterable
from itertools import product
from math import prod

from appliance.core.errors import Refused

_LONGEST_NAME = 255
_BRACKETS = re.compile(r"\[([^\[\]]*)\]")
_PART = re.compile(r"(?:[^,\[\]]|\[[^\[\]]*\])+")
_RANGE = re.compile(r" *([0-9]{1,9})(?:-([0-9]{1,9}))? *")
# This leaves out addresses and GUIDs, in which brackets would mean something else.
_NUMBERED = re.compile(r"([^0-9:,\[\]](?:[^:,\[\]]*[^0-9:,\[\]])?)([0-9]{1,9})([^0-9:,\[\]]*)")
_HINT = "write it like gpu[001-064] or gpu[1-4,7],login1"


def expand(text: str, most: int) -> list[str]:
    """Returns the names in a host list. It refuses a list of more than `most` before it has made them."""
    if re.search(r"[\[\]]", _BRACKETS.sub("", text)):
        raise Refused(f'the brackets in "{text}" do not pair up', _HINT)
    names: list[str] = []
    for part in filter(None, map(str.strip, _PART.findall(text))):
        pieces = _BRACKETS.split(part)
        ranges = [[_range(each, part) for each in inside.split(",")] for inside in pieces[1::2]]
        if len(names) + prod(sum(len(numbers) for numbers, _ in each) for each in ranges) > most:
            raise Refused(f'"{text}" names more than {most} hosts', "name fewer, or use a prefix")
        if len(_BRACKETS.sub("0", part)) > _LONGEST_NAME:
            raise Refused(f"a name cannot be longer than {_LONGEST_NAME} characters", _HINT)
        choices = ([f"{number:0{width}}" for numbers, width in each for number in numbers] for each in ranges)
        for chosen in product(*choices):
            pieces[1::2] = chosen
            names.append("".join(pieces))
    return names


def _range(text: str, whole: str) -> tuple[range, int]:
    """Returns the numbers of a range, and the width to which they are padded with zeros."""
    if not (found := _RANGE.fullmatch(text)):
        raise Refused(f'"{text}" in "{whole}" is not a number or a range of numbers', _HINT)
    first, last = found[1], found[2] or found[1]
    if int(first) > int(last):
        raise Refused(f'the range {first}-{last} in "{whole}" ends before it starts', f"write {last}-{first}")
    return range(int(first), int(last) + 1), len(first)


def compress(names: Iterable[str]) -> list[str]:
    """Returns few host lists that together hold the names. Names that differ only in their last number share one."""
    groups: dict[tuple[str, str | None], list[str]] = {}
    for name in dict.fromkeys(names):
        if found := _NUMBERED.fullmatch(name):
            groups.setdefault((found[1], found[3]), []).append(found[2])
        else:
            groups[name, None] = []
    return [f"{start}{_ranges(numbers)}{end or ''}" for (start, end), numbers in groups.items()]


def _ranges(numbers: list[str]) -> str:
    if len(numbers) < 2:
        return "".join(numbers)
    runs: list[list[str]] = []
    for number in sorted(numbers, key=lambda each: (len(each), each)):
        if runs and number == f"{int(runs[-1][-1]) + 1:0{len(runs[-1][0])}}":
            runs[-1][1:] = [number]
        else:
            runs.append([number])
    return f"[{','.join('-'.join(run) for run in runs)}]"

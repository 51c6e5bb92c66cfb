"""Works out how to change YAML text in place, so that every other byte stays as the administrator wrote it.

Loading and dumping would reindent the file and rewrite the values that YAML misreads.
"""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby

from appliance.config.syntax.nodes import MappingNode, Node, SequenceNode, is_blank

_NEXT_COMMA = re.compile(r"(?:\s|#.*\n)*,")


@dataclass(frozen=True, slots=True)
class Change:
    """An edit that replaces the characters from `start` up to `end` with `text`."""

    start: int
    end: int
    text: str = ""


def made_to(text: str, changes: Iterable[Change]) -> str:
    """Returns the text with the changes, which are in the order of the text and do not overlap."""
    parts: list[str] = []
    at = 0
    for change in changes:
        parts += text[at : change.start], change.text
        at = change.end
    return "".join([*parts, text[at:]])


def find(mapping: Node, key: str) -> tuple[Node, Node] | None:
    entries = mapping.value if isinstance(mapping, MappingNode) else []
    return next(((name, value) for name, value in entries if name.value == key), None)


def set_key(text: str, mapping: MappingNode, key: str, value: str) -> Change:
    if entry := find(mapping, key):
        return set_value(text, entry, value)
    if mapping.flow_style:
        return _append_flow(mapping, f"{key}: {value}")
    return _insert_line(text, _end(mapping), f"{_indent(text, mapping.value[0][0].start)}{key}: {value}")


def set_value(text: str, entry: tuple[Node, Node], value: str) -> Change:
    key, node = entry
    if is_blank(node):
        colon = text.index(":", _end(key)) + 1
        return Change(colon, colon, f" {value}")
    return Change(node.start, _end(node), value)


def remove_key(text: str, mapping: MappingNode, key: str) -> Change:
    """Returns the change that removes a key from a mapping. The mapping must have at least one other key."""
    index = [name.value for name, _ in mapping.value].index(key)
    spans = [(entry[0].start, _entry_end(entry)) for entry in mapping.value]
    start, end = spans[index]
    if mapping.flow_style or text[_line_start(text, start) : start].strip():
        return _remove_inline(text, spans, index, index)
    return _remove_lines(text, start, end)


def append_items(text: str, mapping: MappingNode, key: str, items: Sequence[tuple[str, str | None]]) -> Change:
    """Returns the change that adds items to the list under `key`. It adds the key too if that is missing.

    Each item comes with a comment or None. The comment is written only where the item gets a line of its own.
    """
    row = ", ".join(item for item, _ in items)

    def lines(indent: str) -> str:
        return "\n".join(f"{indent}- {item}" + (f"  # {comment}" if comment else "") for item, comment in items)

    entry = find(mapping, key)
    if entry and isinstance(present := entry[1], SequenceNode):
        if present.flow_style:
            return _append_flow(present, row)
        return _insert_line(text, _end(present), lines(_indent(text, present.starts[-1])))
    if mapping.flow_style or (entry and not is_blank(entry[1])):
        return set_key(text, mapping, key, f"[{row}]")
    indent = _indent(text, mapping.value[0][0].start)
    if entry:
        return _insert_line(text, _end(entry[0]), lines(f"{indent}  "))
    return _insert_line(text, _end(mapping), f"{indent}{key}:\n" + lines(f"{indent}  "))


def remove_items(text: str, entry: tuple[Node, Node], indexes: Collection[int]) -> list[Change]:
    key, items = entry
    assert isinstance(items, SequenceNode), "it has an item"
    if items.flow_style:
        spans = [(node.start, _end(node)) for node in items.value]
        runs = ([*run] for is_removed, run in groupby(range(len(spans)), indexes.__contains__) if is_removed)
        return [_remove_inline(text, spans, run[0], run[-1]) for run in runs]
    changes = [_remove_lines(text, items.starts[index], _end(items.value[index])) for index in indexes]
    if len(items.value) == len(indexes) and text[_end(key) : _line_end(text, _end(key))].strip() == ":":
        changes.append(_remove_lines(text, key.start, _end(key)))
    return changes


def _end(node: Node) -> int:
    """Returns where the node's own text ends. In block style, `node.end` lies beyond any comments that follow."""
    if isinstance(node, MappingNode) and not node.flow_style:
        return _entry_end(node.value[-1])
    if isinstance(node, SequenceNode) and not node.flow_style:
        return _end(node.value[-1])
    return node.end


def _entry_end(entry: tuple[Node, Node]) -> int:
    key, value = entry
    return _end(key) + 1 if is_blank(value) else max(_end(key), _end(value))


def _line_start(text: str, position: int) -> int:
    return text.rfind("\n", 0, position) + 1


def _line_end(text: str, position: int) -> int:
    end = text.find("\n", position)
    return len(text) if end < 0 else end


def _indent(text: str, position: int) -> str:
    """Returns as many spaces as the position's column. A byte-order mark takes up no column."""
    return " " * len(text[_line_start(text, position) : position].lstrip("\ufeff"))


def _insert_line(text: str, after: int, line: str) -> Change:
    end = _line_end(text, after)
    return Change(end, end, f"\n{line}" if end < len(text) else f"\n{line}\n")


def _remove_lines(text: str, start: int, end: int) -> Change:
    return Change(_line_start(text, start), min(_line_end(text, end) + 1, len(text)))


def _append_flow(collection: Node, addition: str) -> Change:
    if not collection.value:
        at = _end(collection) - 1
        return Change(at, at, addition)
    last = collection.value[-1]
    at = _entry_end(last) if isinstance(collection, MappingNode) else _end(last)
    return Change(at, at, f", {addition}")


def _remove_inline(text: str, spans: list[tuple[int, int]], first: int, last: int) -> Change:
    """Returns the change that removes a run of spans, with the separator after it, or at the end the one before it."""
    start, end = spans[first][0], spans[last][1]
    if last + 1 < len(spans):
        end = spans[last + 1][0]
    elif first:
        start = spans[first - 1][1]
    elif comma := _NEXT_COMMA.match(text, end):  # A trailing comma is legal only after an item, so it goes too.
        return Change(start, comma.end(), text[end : comma.end() - 1])
    return Change(start, end)

"""Builds the nodes of a YAML text from the events of ruamel.yaml's parser."""

from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.composer import ComposerError
from ruamel.yaml.events import (
    AliasEvent,
    DocumentStartEvent,
    MappingEndEvent,
    ScalarEvent,
    SequenceEndEvent,
    SequenceStartEvent,
)

from appliance.config.syntax.nodes import MappingNode, Node, ScalarNode, SequenceNode, Tree
from appliance.config.syntax.scanner import QuickScanner

_MAX_DEPTH = 20
_MAX_REPEATED = 100_000


class Excess(Exception):
    """Reading the file could take unlimited time or memory. The arguments are a position and a message."""


def compose(text: str) -> Tree:
    return _Composer(text).compose()


class _Composer:
    def __init__(self, text: str) -> None:
        self._yaml = YAML(typ="safe", pure=True)
        self._yaml.Scanner = QuickScanner
        self._events = self._yaml.parse(text)
        self._repeated = 0
        self._anchors: dict[str, Node | None] = {}  # The value is None while the anchor's node is still being read.
        self._sizes: dict[Node, int] = {}  # how many nodes each anchored node has, with all aliases expanded
        self._aliases: list[int] = []

    def compose(self) -> Tree:
        root = None
        for event in self._events:
            if isinstance(event, DocumentStartEvent):
                if root:
                    raise ComposerError(None, None, "but found another document", event.start_mark)
                root = self._node(next(self._events), 1)
        return Tree(root, list(self._sizes), self._aliases)

    def _node(self, event: Any, depth: int) -> Node:
        start, anchor = event.start_mark.index, event.anchor
        if depth > _MAX_DEPTH:
            raise Excess(start, "the file is nested too deeply")
        if isinstance(event, AliasEvent):
            return self._alias(event)
        if anchor is not None:
            self._anchors[anchor] = None
        if isinstance(event, ScalarEvent) and isinstance(event.value, Node):
            node = event.value
            node.start = start  # If an anchor comes before the row, the node starts at the anchor.
        elif isinstance(event, ScalarEvent):
            node = ScalarNode(event.value, start, event.end_mark.index, event.style)
        elif isinstance(event, SequenceStartEvent):
            node = self._sequence(event, depth)
        else:
            node = self._mapping(event, depth)
        if anchor is not None:
            self._sizes[node] = self._size(node)
            # An anchor's name refers to its latest definition, which may be inside this node.
            self._anchors[anchor] = self._anchors[anchor] or node
        return node

    def _sequence(self, first: Any, depth: int) -> Node:
        items: list[Node] = []
        starts: list[int] = []
        while not isinstance(event := next(self._events), SequenceEndEvent):
            run, written_at = ([], [event.start_mark.index]) if first.flow_style else self._yaml.scanner.runs.popleft()
            items += run
            starts += written_at
            items.append(self._node(event, depth + 1))
        return SequenceNode(items, first.start_mark.index, event.end_mark.index, first.flow_style, starts)

    def _mapping(self, first: Any, depth: int) -> Node:
        entries = []
        while not isinstance(event := next(self._events), MappingEndEvent):
            entries.append((self._node(event, depth + 1), self._node(next(self._events), depth + 1)))
        return MappingNode(entries, first.start_mark.index, event.end_mark.index, first.flow_style)

    def _size(self, node: Node) -> int:
        if node in self._sizes:
            return self._sizes[node]
        if isinstance(node, MappingNode):
            return 1 + sum(self._size(key) + self._size(value) for key, value in node.value)
        return 1 + sum(map(self._size, node.value)) if isinstance(node, SequenceNode) else 1

    def _alias(self, event: Any) -> Node:
        position = event.start_mark.index
        if event.anchor not in self._anchors:
            raise ComposerError(None, None, f"found undefined alias {event.anchor!r}", event.start_mark)
        if (node := self._anchors[event.anchor]) is None:
            raise Excess(position, "this alias refers to a value that contains it")
        self._repeated += self._sizes[node]
        if self._repeated > _MAX_REPEATED:
            raise Excess(position, f"the aliases stand for more than {_MAX_REPEATED} values")
        self._aliases.append(position)
        return node

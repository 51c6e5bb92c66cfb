"""The nodes of a parsed YAML text. A config can have millions, so they are much smaller than ruamel.yaml's own."""

from dataclasses import dataclass
from typing import Any


@dataclass(slots=True, eq=False, repr=False)
class Node:
    value: Any
    start: int  # `start` and `end` count characters from the start of the text.
    end: int


@dataclass(slots=True, eq=False, repr=False)
class ScalarNode(Node):
    value: str
    style: str | None = None  # the quote or block indicator, if the value has one


@dataclass(slots=True, eq=False, repr=False)
class SequenceNode(Node):
    value: list[Node]
    flow_style: bool
    starts: list[int]  # where each item starts in the text, including its dash if it has one


@dataclass(slots=True, eq=False, repr=False)
class MappingNode(Node):
    value: list[tuple[Node, Node]]
    flow_style: bool


@dataclass(frozen=True, slots=True)
class Tree:
    root: Node | None
    anchored: list[Node]  # the nodes that have an anchor
    aliases: list[int]  # the position of each alias in the text


def is_blank(node: Node) -> bool:
    return isinstance(node, ScalarNode) and not node.value and not node.style


def is_empty(node: Node | None) -> bool:
    return node is None or (isinstance(node, ScalarNode) and node.value in {"", "~", "null"} and not node.style)


def items_of(node: Node | None) -> list[Node]:
    """Returns the items of a list, or else the node as the only item."""
    return list(node.value) if isinstance(node, SequenceNode) else [node] if node else []

"""What is kept from reading a config, so that a command can change its text without reading all of it again.

A config is large only through its lists, and a list is still a list with items left out. So a command works on an
excerpt: the text without the items that have no bearing on it.
"""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from appliance.config.subnets import Subnets
from appliance.config.syntax.nodes import MappingNode, Node, SequenceNode, Tree
from appliance.config.syntax.splice import Change, find

# A shorter stretch could matter, since the parser accepts the value in `{to: ::/0}` only up to 1024 characters from
# its bracket.
_SHORTEST_GAP = 2000

Positions = Sequence[int]  # in the text, in order


@dataclass(frozen=True, slots=True)
class Excerpt:
    text: str
    gaps: list[tuple[int, int]]  # where in the excerpt text is left out, and how much

    def in_whole(self, position: int) -> int:
        return position + sum(size for place, size in self.gaps if place <= position)

    def touches_gap(self, change: Change) -> bool:
        return any(change.start <= place <= change.end for place, _ in self.gaps)


@dataclass(frozen=True, slots=True)
class Outline:
    text: str
    rules: Positions  # of the items of `peers`
    lists: list[Positions]  # of the items of other lists, but not of those within an item that may be left out
    anchors: Positions
    aliases: Positions
    subnets: Subnets

    def excerpt(self, rule: int | None, with_aliases: bool) -> Excerpt:
        """Of each list it keeps the last item, and those with an anchor. Of `peers`, also a rule and its neighbours."""
        near = self.rules[max(rule - 1, 0) : rule + 2] if rule is not None else ()
        wanted = sorted([*near, *self.anchors, *(self.aliases if with_aliases else ())])
        spans = (
            (items[earlier + 1], items[later])
            for items in (self.rules, *self.lists)
            for earlier, later in pairwise([-1, *_kept(items, wanted)])
        )
        parts, gaps, at, length = [], [], 0, 0
        for start, end in sorted(span for span in spans if span[1] - span[0] >= _SHORTEST_GAP):
            parts.append(self.text[at:start])
            length += start - at
            gaps.append((length, end - start))
            at = end
        return Excerpt("".join([*parts, self.text[at:]]), gaps)

    def after(self, change: Change) -> "Outline":
        """A change can move or remove what the outline knows. Only a new rule has to be added, by `with_rule`."""
        shift = len(change.text) - (change.end - change.start)

        def moved(positions: Positions) -> Positions:
            before, behind = (bisect_left(positions, each) for each in (change.start, change.end))
            return array("I", positions[:before]) + array("I", [each + shift for each in positions[behind:]])

        rules, anchors, aliases, *lists = map(moved, (self.rules, self.anchors, self.aliases, *self.lists))
        return Outline(change.made_to(self.text), rules, lists, anchors, aliases, self.subnets)

    def with_rule(self, position: int) -> "Outline":
        return replace(self, rules=array("I", self.rules) + array("I", [position]))


def outline_of(text: str, tree: Tree, subnets: Subnets, rewritten: Collection[str]) -> Outline:
    """`rewritten` names the sections, other than `peers`, whose items a command may change."""
    # What is merged in with << decides what a command sees, and `peers` has its own place in the outline.
    whole = {*rewritten, "<<", "peers"}
    anchors = sorted(node.start for node in tree.anchored)
    peers = tree.root and find(tree.root, "peers")
    rules = peers[1] if peers and isinstance(peers[1], SequenceNode) else None
    # An alias leads to its list a second time.
    lists = [array("I", each.starts) for each in dict.fromkeys(_lists(tree.root, anchors, whole)) if each is not rules]
    starts = array("I", rules.starts if rules else ())
    return Outline(text, starts, [*lists], array("I", anchors), array("I", tree.aliases), subnets)


def _lists(node: Node | None, anchors: Positions, whole: Collection[str]) -> Iterator[SequenceNode]:
    if isinstance(node, MappingNode):
        for key, value in node.value:
            if str(key.value) not in whole:
                yield from _lists(value, anchors, whole)
    elif isinstance(node, SequenceNode):
        yield node
        for index in _kept(node.starts, anchors):
            yield from _lists(node.value[index], anchors, whole)


def _kept(items: Positions, wanted: Positions) -> Iterable[int]:
    """The indexes of the items that hold a wanted position, and of the last, since it is not known where that ends."""
    if not items:
        return []
    within = wanted[bisect_left(wanted, items[0]) : bisect_left(wanted, items[-1])]
    return sorted({bisect_right(items, position) - 1 for position in within} | {len(items) - 1})

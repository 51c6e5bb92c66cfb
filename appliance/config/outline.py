"""Records where the items of a config's lists are, so that a command can edit the text without parsing all of it.

Only its lists make a config large, and a list is still valid YAML when items are left out. So a command parses an
excerpt, which is the text without the items that do not affect the change.
"""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from appliance.config.subnets import Subnets
from appliance.config.syntax.nodes import MappingNode, Node, SequenceNode, Tree
from appliance.config.syntax.splice import Change, find, made_to

# An excerpt never leaves out fewer characters than this. The parser accepts the value in `{to: ::/0}` only within 1024
# characters of the opening bracket, so a shorter gap could change how the rest is parsed.
_SHORTEST_GAP = 2000

Positions = Sequence[int]  # offsets into the text, in ascending order


@dataclass(frozen=True, slots=True)
class Excerpt:
    text: str
    gaps: Positions  # where in the excerpt something is left out
    left_out: Sequence[int]  # how many characters are left out in the first N gaps, for N from 0

    def in_whole(self, position: int) -> int:
        return position + self.left_out[bisect_right(self.gaps, position)]

    def touches_gap(self, change: Change) -> bool:
        return bisect_left(self.gaps, change.start) < bisect_right(self.gaps, change.end)


@dataclass(frozen=True, slots=True)
class Outline:
    text: str
    rules: Positions  # where each item of `peers` starts
    lists: list[Positions]  # the same for each other list, except lists inside an item that may be left out
    anchors: Positions
    aliases: Positions
    default_routes: Positions  # a position within each
    subnets: Subnets
    gateway: str | None = None  # the name under `gateways` as which the text was read

    def excerpt(self, rules: Iterable[int], with_aliases: bool) -> Excerpt:
        """Returns the text without the list items that a command does not need.

        It keeps the last item of each list, the default routes, each item with an anchor, and with `with_aliases` each
        item with an alias. In `peers` it also keeps the rules with these indexes, and those just before and after them.
        """
        near = (position for rule in rules for position in self.rules[max(rule - 1, 0) : rule + 2])
        wanted = sorted([*near, *self.default_routes, *self.anchors, *(self.aliases if with_aliases else ())])
        spans = (
            (items[earlier + 1], items[later])
            for items in (self.rules, *self.lists)
            for earlier, later in pairwise([-1, *_kept(items, wanted)])
        )
        parts, gaps, left_out, at = [], [], [0], 0
        for start, end in sorted(span for span in spans if span[1] - span[0] >= _SHORTEST_GAP):
            parts.append(self.text[at:start])
            gaps.append(start - left_out[-1])
            left_out.append(left_out[-1] + end - start)
            at = end
        return Excerpt("".join([*parts, self.text[at:]]), gaps, left_out)

    def after(self, changes: Sequence[Change]) -> "Outline":
        """Returns the outline of the changed text, with its positions moved or removed to match.

        The changes are in the order of the text. If they add rules, the caller must record those with `with_rules`.
        """

        def moved(positions: Positions) -> Positions:
            kept, at, shift = array("I"), 0, 0
            for change in changes:
                kept.extend([each + shift for each in positions[at : bisect_left(positions, change.start)]])
                at = bisect_left(positions, change.end)
                shift += len(change.text) - (change.end - change.start)
            return kept + array("I", [each + shift for each in positions[at:]])

        anchors, aliases, default_routes = map(moved, (self.anchors, self.aliases, self.default_routes))
        rules, *lists = map(moved, (self.rules, *self.lists))
        text = made_to(self.text, changes)
        return Outline(text, rules, lists, anchors, aliases, default_routes, self.subnets, self.gateway)

    def with_rules(self, positions: Iterable[int]) -> "Outline":
        return replace(self, rules=array("I", self.rules) + array("I", positions))


def outline_of(
    text: str, tree: Tree, subnets: Subnets, rewritten: Collection[str], default_routes: Iterable[int]
) -> Outline:
    """Makes the outline of a text. `rewritten` names the sections besides `peers` whose items a command may edit."""
    # No item under these keys may be left out through `lists`. What is merged in with << affects the values that a
    # command sees, and `peers` is recorded separately in `rules`.
    whole = {*rewritten, "<<", "peers"}
    anchors = sorted(node.start for node in tree.anchored)
    peers = tree.root and find(tree.root, "peers")
    rules = peers[1] if peers and isinstance(peers[1], SequenceNode) else None
    # A list is found again through each alias of it, so duplicates are removed.
    lists = [array("I", each.starts) for each in dict.fromkeys(_lists(tree.root, anchors, whole)) if each is not rules]
    starts = array("I", rules.starts if rules else ())
    defaults = array("I", sorted(default_routes))
    return Outline(text, starts, [*lists], array("I", anchors), array("I", tree.aliases), defaults, subnets)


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
    """Returns the indexes of the items that an excerpt keeps.

    Those are the items that contain a wanted position, and the last item, because the outline does not know its end.
    """
    if not items:
        return []
    within = wanted[bisect_left(wanted, items[0]) : bisect_left(wanted, items[-1])]
    return sorted({bisect_right(items, position) - 1 for position in within} | {len(items) - 1})

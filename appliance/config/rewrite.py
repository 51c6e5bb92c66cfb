"""Changes settings in a config's text, and checks that the meaning of everything else stays the same.

Each change is made twice: to an excerpt of the text, and to the values that were parsed from that excerpt. The whole
text is changed only if parsing the changed excerpt gives the changed values.
"""

from bisect import bisect_left
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

from appliance.config import gateways
from appliance.config.outline import Outline
from appliance.config.overlay import ID, paired
from appliance.config.syntax import splice
from appliance.config.syntax.document import MAX_FILE_SIZE, Document, InvalidConfig
from appliance.config.syntax.nodes import MappingNode, Node, SequenceNode, is_empty, items_of
from appliance.config.syntax.splice import Change
from appliance.core.errors import Refused


def unusual() -> Refused:
    return Refused(
        "the config uses YAML that this command cannot change safely, such as an anchor",
        'use "applianctl config edit" instead',
    )


@dataclass(frozen=True, slots=True)
class _Part:
    """The common part of a config, or one gateway's own."""

    root: Node
    path: tuple[str, ...]  # the keys that lead to it
    values: dict[str, Any]

    def section(self, name: str) -> Node:
        return reduce(lambda node, key: _entry(node, key)[1], (*self.path, name), self.root)

    def items(self, section: str) -> list[dict[str, Any]]:
        """Returns the items of a section, which may also be a single item in place of a list."""
        found = self.values.get(section) or []
        return found if isinstance(found, list) else [found]


class _Reading:
    """A parsed excerpt: its nodes, and its values as dicts, lists and strings with aliases and merges expanded."""

    def __init__(self, text: str, gateway: str | None) -> None:
        self.text = text
        try:
            self._document = Document(text, "")
            tree = self._document.tree
            self.values, *self.anchored = map(self._values, [tree.root, *tree.anchored])
        except InvalidConfig:
            raise unusual() from None
        if self._document.mistakes or not isinstance(tree.root, MappingNode):
            raise unusual()
        self.root = tree.root
        self.values["peers"] = self.values.get("peers") or []
        self.common = _Part(self.root, (), self.values)
        own = gateway and self.values[gateways.NAME][gateway]
        self.own = _Part(self.root, (gateways.NAME, gateway or ""), own or {})

    def section(self, name: str) -> tuple[Node, Node]:
        return _entry(self.root, name)

    @property
    def rule_starts(self) -> list[int]:
        peers = splice.find(self.root, "peers")
        return peers[1].starts if peers and isinstance(peers[1], SequenceNode) else []

    def _values(self, node: Node | None) -> Any:
        if isinstance(node, MappingNode):
            return {key.value: self._values(value) for key, value in self._document.entries(node, "", "")}
        if isinstance(node, SequenceNode):
            return [*map(self._values, node.value)]
        return node.value if node and not is_empty(node) else None


# A plan changes the values of a reading, and returns the changes to its text that should have the same effect. Its
# second argument lists the indexes that the rules to be changed have in the excerpt.
_Plan = Callable[[_Reading, list[int]], list[Change]]


def set_link_key(outline: Outline, section: str, link: str, key: str, word: str) -> Outline:
    """Sets a key of a link for all gateways, unless the key or the whole link stands under this gateway's name."""

    def plan(reading: _Reading, _: object) -> list[Change]:
        common, own = (part.values.get(section) or {} for part in (reading.common, reading.own))
        part = reading.own if link not in common or key in (own.get(link) or {}) else reading.common
        entry, links = _entry(part.section(section), link), part.values[section]
        links[link] = (links[link] or {}) | {key: word}
        if isinstance(entry[1], MappingNode):
            return [splice.set_key(reading.text, entry[1], key, word)]
        return [splice.set_value(reading.text, entry, f"{{{key}: {word}}}")]

    return _rewrite(outline, plan)


def set_item_key(outline: Outline, section: str, indexes: list[int], key: str, word: str) -> Outline:
    """Sets a key in some items of a section, each in the part of the config from which it has its present value."""

    def plan(reading: _Reading, _: object) -> list[Change]:
        common, own = reading.common.items(section), reading.own.items(section)
        pairs, changes = paired([each.get(ID) for each in common], [each.get(ID) for each in own]), []
        for below, above in (pairs[index] for index in indexes):
            is_own = above is not None and (below is None or key in own[above])
            part, at = (reading.own, above) if is_own else (reading.common, below)
            assert at is not None, "an item is in at least one part"
            part.items(section)[at][key] = word
            changes.append(splice.set_key(reading.text, _mapping(items_of(part.section(section))[at]), key, word))
        return changes

    return _rewrite(outline, plan)


def remove_route_key(outline: Outline, is_meant: Callable[[dict[str, str]], bool], count: int, key: str) -> Outline:
    """Removes a key from `count` default routes, which `is_meant` knows by their values."""

    def plan(reading: _Reading, _: object) -> list[Change]:
        part = reading.own if reading.own.items("routes") else reading.common
        routes = zip(items_of(part.section("routes")), part.items("routes"), strict=False)
        changes = [_remove_key(reading, node, values, key) for node, values in routes if values and is_meant(values)]
        if len(changes) != count:  # A route that is only an alias may have been left out.
            raise unusual()
        return changes

    return _rewrite(outline, plan)


def add_rules(outline: Outline, matches: Sequence[tuple[str, str | None]], settings: Mapping[str, str]) -> Outline:
    """Adds a rule with these settings for each match, which comes with a comment or None."""
    written = ", ".join(f"{key}: {word}" for key, word in settings.items())

    def plan(reading: _Reading, _: object) -> list[Change]:
        reading.values["peers"] += ({"match": match, **settings} for match, _ in matches)
        items = [(f'{{match: "{match}", {written}}}', comment) for match, comment in matches]
        return [splice.append_items(reading.text, reading.root, "peers", items)]

    return _rewrite(outline, plan)


def set_rules_key(outline: Outline, rules: Collection[int], key: str, word: str | None) -> Outline:
    """Sets a key in the rules with these indexes. Without a word, it removes the key."""

    def plan(reading: _Reading, indexes: list[int]) -> list[Change]:
        nodes, values = reading.section("peers")[1].value, reading.values["peers"]
        if word is None:
            return [_remove_key(reading, nodes[index], values[index], key) for index in indexes]
        for index in indexes:
            values[index][key] = word
        return [splice.set_key(reading.text, _mapping(nodes[index]), key, word) for index in indexes]

    return _rewrite(outline, plan, rules)


def remove_rules(outline: Outline, rules: Collection[int]) -> Outline:
    def plan(reading: _Reading, indexes: list[int]) -> list[Change]:
        gone = set(indexes)
        reading.values["peers"] = [each for index, each in enumerate(reading.values["peers"]) if index not in gone]
        return splice.remove_items(reading.text, reading.section("peers"), gone)

    return _rewrite(outline, plan, rules)


def _remove_key(reading: _Reading, node: Node, values: dict[str, Any], key: str) -> Change:
    _entry(node, key)  # This refuses a key that is merged in with <<, which cannot be removed here.
    del values[key]
    return splice.remove_key(reading.text, _mapping(node), key)


def _entry(mapping: Node, key: str) -> tuple[Node, Node]:
    if entry := splice.find(mapping, key):
        return entry
    raise unusual()


def _mapping(node: Node) -> MappingNode:
    if isinstance(node, MappingNode):
        return node
    raise unusual()


def _rewrite(outline: Outline, plan: _Plan, rules: Collection[int] = ()) -> Outline:
    for with_aliases in (False, True):
        excerpt = outline.excerpt(rules, with_aliases)
        before = _Reading(excerpt.text, outline.gateway)
        starts = [*map(excerpt.in_whole, before.rule_starts)]
        indexes = [bisect_left(starts, outline.rules[rule]) for rule in rules]
        changes = sorted(plan(before, indexes), key=lambda change: change.start)
        if any(map(excerpt.touches_gap, changes)):
            raise unusual()
        after = _Reading(splice.made_to(excerpt.text, changes), outline.gateway)
        if after.values != before.values:
            raise unusual()
        if after.anchored == before.anchored:
            break  # If an anchored value had changed, we would have to check again with its aliases.

    in_whole = [Change(excerpt.in_whole(each.start), excerpt.in_whole(each.end), each.text) for each in changes]
    # Rules are added by a single change, so they are all equally far from their places in the excerpt.
    added = after.rule_starts[len(starts) :]
    changed = outline.after(in_whole).with_rules(start + in_whole[0].start - changes[0].start for start in added)
    if len(changed.text) > len(outline.text) and len(changed.text.encode()) > MAX_FILE_SIZE:
        raise Refused("the config would be larger than 16 MB", "make room, as by joining rules into ranges")
    return changed

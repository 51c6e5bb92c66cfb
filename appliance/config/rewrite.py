"""Changes one setting in a config's text, and checks that the meaning of everything else stays the same.

Each change is made twice: to an excerpt of the text, and to the values that were parsed from that excerpt. The whole
text is changed only if parsing the changed excerpt gives the changed values.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable
from typing import Any

from appliance.config.outline import Excerpt, Outline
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


class _Reading:
    """A parsed excerpt: its nodes, and its values as dicts, lists and strings with aliases and merges expanded."""

    def __init__(self, text: str) -> None:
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
# second argument is the index that the rule to be changed has in the excerpt.
_Plan = Callable[[_Reading, int], list[Change]]


def set_link_key(outline: Outline, section: str, link: str, key: str, word: str) -> Outline:
    def plan(reading: _Reading, _: int) -> list[Change]:
        entry, links = _entry(reading.section(section)[1], link), reading.values[section]
        links[link] = (links[link] or {}) | {key: word}
        if isinstance(entry[1], MappingNode):
            return [splice.set_key(reading.text, entry[1], key, word)]
        return [splice.set_value(reading.text, entry, f"{{{key}: {word}}}")]

    return _rewrite(outline, plan)


def set_item_key(outline: Outline, section: str, indexes: list[int], key: str, word: str) -> Outline:
    """Sets a key in some items of a section. The section may also be a single item in place of a list."""

    def plan(reading: _Reading, _: int) -> list[Change]:
        nodes, values = items_of(reading.section(section)[1]), reading.values[section]
        for index in indexes:
            (values[index] if isinstance(values, list) else values)[key] = word
        return [splice.set_key(reading.text, _mapping(nodes[index]), key, word) for index in indexes]

    return _rewrite(outline, plan)


def add_rule(outline: Outline, match: str, key: str, word: str) -> Outline:
    def plan(reading: _Reading, _: int) -> list[Change]:
        reading.values["peers"].append({"match": match, key: word})
        return [splice.append_item(reading.text, reading.root, "peers", f'{{match: "{match}", {key}: {word}}}')]

    return _rewrite(outline, plan)


def set_rule_key(outline: Outline, rule: int, key: str, word: str) -> Outline:
    def plan(reading: _Reading, index: int) -> list[Change]:
        reading.values["peers"][index][key] = word
        return [splice.set_key(reading.text, _mapping(reading.section("peers")[1].value[index]), key, word)]

    return _rewrite(outline, plan, rule)


def remove_rule_key(outline: Outline, rule: int, key: str) -> Outline:
    def plan(reading: _Reading, index: int) -> list[Change]:
        node = _mapping(reading.section("peers")[1].value[index])
        _entry(node, key)  # This refuses a key that is merged in with <<, which cannot be removed here.
        del reading.values["peers"][index][key]
        return [splice.remove_key(reading.text, node, key)]

    return _rewrite(outline, plan, rule)


def remove_rule(outline: Outline, rule: int) -> Outline:
    def plan(reading: _Reading, index: int) -> list[Change]:
        del reading.values["peers"][index]
        return [splice.remove_item(reading.text, reading.section("peers"), index)]

    return _rewrite(outline, plan, rule)


def _entry(mapping: Node, key: str) -> tuple[Node, Node]:
    if entry := splice.find(mapping, key):
        return entry
    raise unusual()


def _mapping(node: Node) -> MappingNode:
    if isinstance(node, MappingNode):
        return node
    raise unusual()


def _rewrite(outline: Outline, plan: _Plan, rule: int | None = None) -> Outline:
    for with_aliases in (False, True):
        excerpt = outline.excerpt(rule, with_aliases)
        before = _Reading(excerpt.text)
        index = 0 if rule is None else bisect_left(before.rule_starts, outline.rules[rule], key=excerpt.in_whole)
        # The changes are made from the last to the first, so that none shifts the position of the next.
        changes = sorted(plan(before, index), key=lambda change: -change.start)
        after = _Reading(_changed(excerpt, changes))
        if after.values != before.values:
            raise unusual()
        if after.anchored == before.anchored:
            break  # If an anchored value had changed, we would have to check again with its aliases.

    changed = outline
    for change in changes:
        changed = changed.after(Change(excerpt.in_whole(change.start), excerpt.in_whole(change.end), change.text))
    if len(after.rule_starts) > len(before.rule_starts):
        changed = changed.with_rule(excerpt.in_whole(changes[0].start) + after.rule_starts[-1] - changes[0].start)
    if len(changed.text) > len(outline.text) and len(changed.text.encode()) > MAX_FILE_SIZE:
        raise Refused("the config would be larger than 16 MB", "make room, as by joining rules into ranges")
    return changed


def _changed(excerpt: Excerpt, changes: Iterable[Change]) -> str:
    text = excerpt.text
    for change in changes:
        if excerpt.touches_gap(change):
            raise unusual()
        text = change.made_to(text)
    return text

"""Lays one gateway's part of a config over the part that is common to its group.

The result is made of the file's own nodes, so a mistake in it is reported with its true line and column.
"""

from collections.abc import Sequence

from appliance.config.syntax.document import Document
from appliance.config.syntax.nodes import MappingNode, Node, ScalarNode, SequenceNode, is_empty, items_of

KeyPath = tuple[str, ...]  # the keys that lead to a value, like ("ethernet", "eth0", "mtu")
Entries = Sequence[tuple[Node, Node]]

ID = "id"  # The items of a list are matched by this key, if they have it.
_EXAMPLE = "{key: value}"


def paired(common: Sequence[str | None], own: Sequence[str | None]) -> list[tuple[int | None, int | None]]:
    """Matches the items of two lists by their IDs. For each item of the result, it returns the index in each list."""
    if len(common) == len(own) == 1 and None in {*common, *own}:
        return [(0, 0)]
    left: dict[str | None, int] = {}
    for index, name in enumerate(own):
        left.setdefault(name and name.strip().lstrip("0"), index)
    pairs = [(index, left.pop(name and name.strip().lstrip("0"), None)) for index, name in enumerate(common)]
    taken = {index for _, index in pairs}
    return [*pairs, *((None, index) for index in range(len(own)) if index not in taken)]


class Overlay:
    def __init__(self, document: Document, common: Entries, own: Entries) -> None:
        self._document = document
        self.own_keys: set[KeyPath] = set()  # what the gateway's own part sets
        self.entries = self._entries(common, own, ())

    def _entries(self, common: Entries, own: Entries, path: KeyPath) -> list[tuple[Node, Node]]:
        found = {key.value: (key, value) for key, value in common}
        for key, value in own:
            if key.value in found:
                found[key.value] = found[key.value][0], self._value(found[key.value][1], value, (*path, key.value))
            else:
                found[key.value] = key, value
                self.own_keys.add((*path, key.value))
        return list(found.values())

    def _value(self, common: Node, own: Node, path: KeyPath) -> Node:
        if is_empty(own) and (is_empty(common) or not isinstance(common, ScalarNode)):
            return common
        if isinstance(own, MappingNode) and is_empty(common):
            return MappingNode(self._entries([], self._entries_of(own, path), path), own.start, own.end, True)
        if _has_mappings(common) and _has_mappings(own):
            return self._mappings(common, own, path)
        self.own_keys.add(path)
        return own

    def _mappings(self, common: Node, own: Node, path: KeyPath) -> Node:
        """Joins two values of which each is a mapping or a list of mappings."""
        below, above = items_of(common), items_of(own)
        is_one_each = isinstance(common, MappingNode) and isinstance(own, MappingNode)
        if not (is_one_each or self._id(below[0], path) or self._id(above[0], path)):
            # Neither order of the two lists is right for every section, and to drop one could drop a firewall rule.
            message = f'"{path[-1]}" is set for all gateways too, and the two lists cannot be joined'
            self._document.report(own, message, "give each gateway its whole list, and remove the common one")
            return common
        ids = [self._id(each, path) for each in above]
        items = []
        for lower, upper in paired([self._id(each, path) for each in below], ids):
            if upper is None:
                items.append(below[lower or 0])
            elif lower is not None:
                item = below[lower]
                entries = self._entries(self._entries_of(item, path), self._entries_of(above[upper], path), path)
                items.append(MappingNode(entries, item.start, item.end, True))
            elif ids[upper] is None:
                self._document.report(above[upper], f'it is not clear which of "{path[-1]}" this is', f'add "{ID}:"')
            else:
                items.append(above[upper])
                self.own_keys.add(path)
        if is_one_each and len(items) == 1:
            return items[0]
        return SequenceNode(items, common.start, common.end, True, [each.start for each in items])

    def _id(self, item: Node, path: KeyPath) -> str | None:
        ids = (value for key, value in self._entries_of(item, path) if key.value == ID)
        return next((each.value for each in ids if isinstance(each, ScalarNode) and not is_empty(each)), None)

    def _entries_of(self, node: Node, path: KeyPath) -> Entries:
        return self._document.entries(node, path[-1], _EXAMPLE)


def _has_mappings(node: Node) -> bool:
    first = node.value[0] if isinstance(node, SequenceNode) and node.value else node
    return isinstance(first, MappingNode)

"""Puts a spare's ports, and the new places of included files, into the text of a backup's config."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from appliance.config import gateways, values
from appliance.config.gateways import Gateways
from appliance.config.syntax import splice
from appliance.config.syntax.document import Document
from appliance.config.syntax.nodes import MappingNode, Node, ScalarNode, is_empty, items_of
from appliance.core.errors import Refused, listed
from appliance.core.text import plain

_PARSERS: dict[str, Callable[[str], object]] = {
    "ethernet": values.parse_ethernet_port,
    "infiniband": values.parse_infiniband_port,
    "management": values.parse_ethernet_port,
}


@dataclass(frozen=True, slots=True)
class PortUse:
    section: str
    owner: str  # a link, or "management"
    node: Node

    @property
    def port(self) -> object:
        return _PARSERS[self.section](self.node.value.strip())

    def is_named(self, text: str) -> bool:
        try:
            return _PARSERS[self.section](text) == self.port
        except Refused:
            return False


class ConfigText:
    """The text of a valid config, as one host reads it."""

    def __init__(self, text: str, host: str) -> None:
        self._document = Document(text, "")
        group = Gateways(self._document)
        own = gateways.name_for(host, group.names)
        self._root = group.view(own).root if own else self._document.tree.root
        self._partners = [group.view(name).root for name in group.names if name != own]
        self._new: dict[Node, str] = {}

    def _entries(self, node: Node | None) -> dict[str, Node]:
        return {key.value: value for key, value in self._document.entries(node, "", "")}

    def ports(self, root: Node | None = None) -> Iterator[PortUse]:
        top = self._entries(root or self._root)
        for section in _PARSERS.keys() & top.keys():
            owners = {section: top[section]} if section == "management" else self._entries(top[section])
            for owner, keys in owners.items():
                nodes = items_of(self._entries(keys).get("port"))
                yield from (PortUse(section, owner, each) for each in nodes if not is_empty(each))

    def is_replaced(self, use: PortUse) -> bool:
        return use.node in self._new

    def replace_ports(self, pairs: Sequence[str]) -> list[str]:
        """Takes pairs such as "03:00.0=41:00.0", and returns warnings."""
        uses = list(self.ports())
        for pair in pairs:
            old, _, new = (each.strip() for each in pair.partition("="))
            if not (old and new):
                raise Refused(f'"{plain(pair)}" is not a pair of ports', "write it like 0000:03:00.0=0000:41:00.0")
            if not (meant := [each for each in uses if each.is_named(old)]):
                known = sorted({str(each.port) for each in uses})
                hint = f"it has {listed(known)}" if known else "it names none"
                raise Refused(f"the backup's config has no port {plain(old)}", hint)
            for use in meant:
                written = str(_PARSERS[use.section](new))
                if self._new.setdefault(use.node, written) != written:
                    raise Refused(f"{use.port} is replaced twice", "keep one of the two")
        shared = {str(each.port) for root in self._partners for each in self.ports(root) if self.is_replaced(each)}
        cure = 'before you copy the config to them, put this gateway\'s port under its name in "gateways"'
        return [f"{each} is now replaced for the partners too; {cure}" for each in sorted(shared)]

    def replace_paths(self, paths: Mapping[str, str]) -> None:
        for node in _scalars(self._root) if paths else ():
            if new := paths.get(node.value.strip()):
                self._new[node] = new

    def result(self) -> str:
        text, changes = self._document.text, []
        for node, new in sorted(self._new.items(), key=lambda each: each[0].start):
            # The node's text may also have quotes and an anchor, which stay.
            if (start := text.rfind(node.value, node.start, node.end)) < 0:
                raise Refused(f"{plain(node.value)} cannot be replaced, as the config writes it with escapes")
            changes.append(splice.Change(start, start + len(node.value), new))
        return splice.made_to(text, changes)


def _scalars(node: Node | None) -> Iterable[Node]:
    if node is None or isinstance(node, ScalarNode):
        return items_of(node)
    children = (value for _, value in node.value) if isinstance(node, MappingNode) else node.value
    return (each for child in children for each in _scalars(child))

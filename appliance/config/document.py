"""A YAML file as nodes with positions, and the mistakes found in it."""

import json
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, TypeVar

from ruamel.yaml import YAML
from ruamel.yaml.composer import Composer
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.events import AliasEvent
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.reader import ReaderError

from appliance.errors import Refused, suggestion
from appliance.text import plain

T = TypeVar("T")

MAX_FILE_SIZE = 16 * 2**20
_MAX_MISTAKES = 100
_MAX_DEPTH = 20
_MAX_REPEATED = 100_000
_EXCERPT_WIDTH = 72
_LONGEST = 300
# These may be left blank, as when their entries are commented out. Any other blank is a value forgotten.
_SECTIONS = {
    "ethernet",
    "infiniband",
    "peers",
    "routes",
    "connections",
    "dataplane",
    "addresses",
    "bridges",
    "multicast",
    "groups",
    "metrics",
    "management",
    "nat",
    "forward",
    "firewall",
    "rules",
    "flows",
    "partitions",
    "dhcp",
    "leases",
    "redundancy",
}
_PASTED = re.compile("[\u00a0\u200b\u2018\u2019\u201c\u201d\u2013\u2014\u2212\u3000\ufeff\uff01-\uff5e]")


@dataclass(frozen=True, slots=True)
class Mistake:
    file: str
    line: int  # from 1, like the column
    column: int
    message: str
    hint: str | None
    source: str

    def __str__(self) -> str:
        start = max(0, self.column - _EXCERPT_WIDTH + 20) if self.column > _EXCERPT_WIDTH else 0
        excerpt = "".join(c if c.isprintable() else " " for c in self.source[start : start + _EXCERPT_WIDTH])
        lines = [
            f"{self.file}:{self.line}:{self.column}: {self.message}",
            f"    {excerpt}".rstrip(),
            f"    {' ' * (self.column - 1 - start)}^",
        ]
        return "\n".join([*lines, f"hint: {self.hint}"] if self.hint else lines)


class InvalidConfig(Refused):
    def __init__(self, mistakes: list[Mistake]) -> None:
        self.mistakes = sorted(mistakes, key=lambda mistake: (mistake.line, mistake.column))
        super().__init__("\n\n".join(map(str, self.mistakes)))


def decode(raw: bytes, file: str) -> str:
    """The file's text, whichever editor saved it."""
    if len(raw) > MAX_FILE_SIZE:
        raise Refused(f"{file} is larger than 16 MB", "check that it is the file you meant")
    try:
        # JSON's way to tell UTF-8, 16 and 32 apart, with or without a byte-order mark, is also YAML's.
        text = raw.decode(json.detect_encoding(raw))
    except UnicodeDecodeError:
        # Keys and values are ASCII, so a wrong guess can only mar a comment.
        text = raw.decode("cp1252", errors="replace")
    return re.sub(r"\r+\n?", "\n", text)


def _brief(message: str) -> str:
    """It may quote a value, which can be the whole file."""
    half = _LONGEST // 2
    return plain(message if len(message) <= _LONGEST else f"{message[:half]}...{message[-half:]}")


def is_blank(node: Node) -> bool:
    return isinstance(node, ScalarNode) and not node.value and not node.style


def is_empty(node: Node | None) -> bool:
    return node is None or (isinstance(node, ScalarNode) and not node.style and node.value in {"", "~", "null"})


class _Composer(Composer):
    """Gives up at once on a file that would take without bound to read."""

    def __init__(self, loader: Any = None) -> None:
        super().__init__(loader)
        self.warn_double_anchors = False
        self._level = self._count = self._repeated = 0
        self._sizes: dict[Node, int] = {}  # with all aliases spelt out

    def compose_node(self, parent: Any, index: Any) -> Any:
        event, before = self.parser.peek_event(), self._count
        if self._level == _MAX_DEPTH:
            raise _Excess(event.start_mark, "the file is nested too deeply")
        self._level += 1
        node = super().compose_node(parent, index)
        self._level -= 1
        if not isinstance(event, AliasEvent):
            self._count += 1
            if event.anchor is not None:
                self._sizes[node] = self._count - before
        elif node not in self._sizes:
            raise _Excess(event.start_mark, "this alias is part of what it stands for")
        else:
            self._count += self._sizes[node]
            self._repeated += self._sizes[node]
            if self._repeated > _MAX_REPEATED:
                raise _Excess(event.start_mark, f"the aliases stand for more than {_MAX_REPEATED} values")
        return node


class _Excess(Exception):
    pass


class Document:
    """Reads nodes of the expected shape. A node of another shape is noted as a mistake and read as absent."""

    def __init__(self, text: str, file: str) -> None:
        self.text = text
        self.file = file
        self.mistakes: list[Mistake] = []
        self.origins: list[tuple[object, Fields]] = []  # parts of the config, and where each was read
        self._lines = text.split("\n")
        self.root = self._compose()

    def _compose(self) -> Node | None:
        yaml = YAML(typ="safe", pure=True)
        yaml.Composer = _Composer
        try:
            root: Node | None = yaml.compose(self.text)
        except MarkedYAMLError as error:
            self._note_syntax(error)
        except ReaderError as error:
            *above, line = self.text[: error.position].split("\n")
            self.note_at(len(above), len(line), "this is not a text character", "save the file as UTF-8 text")
        except _Excess as excess:
            mark, message = excess.args
            self.note_at(mark.line, mark.column, message, "check that it is the file you meant")
        except (AssertionError, ValueError, OverflowError):
            # The parser lets these out for a strange %YAML line or escape sequence.
            self.note_at(0, 0, "the file is not valid YAML", "look for a stray % line or backslash")
        else:
            return root
        raise InvalidConfig(self.mistakes)

    def _note_syntax(self, error: MarkedYAMLError) -> None:
        mark = error.problem_mark
        if error.context_mark and ("quoted" in error.context or "simple key" in error.context):
            mark = error.context_mark  # Where it began; the parser gave up much later.
        pasted = (line for line in range(mark.line + 1) if _PASTED.search(self._source(line).partition("#")[0]))
        if (line := next(pasted, None)) is not None:
            self.note_at(line, 0, "not valid YAML", None)
        elif self._source(mark.line).startswith("```"):
            self.note_at(mark.line, 0, "this is Markdown, not YAML", "remove the lines that start with ```")
        elif "\t" in self._source(mark.line):
            # The parser stops at the first, and an editor that put one there has put more.
            for line, source in enumerate(self._lines[mark.line :], mark.line):
                if line == mark.line or "\t" in source.partition("#")[0]:
                    self.note_at(line, source.index("\t"), "YAML allows no tab here", "use spaces")
        elif "another document" in error.problem:
            self.note_at(mark.line, mark.column, "a second document starts here", "remove this line")
        else:
            hint = 'check the indentation, brackets and quotes here and just above; a key needs ": " after it'
            self.note_at(mark.line, mark.column, f"not valid YAML: {error.problem}", hint)

    def _source(self, line: int) -> str:
        return self._lines[line] if line < len(self._lines) else ""

    def note_at(self, line: int, column: int, message: str, hint: str | None) -> None:
        source = self._source(line)
        if stray := _PASTED.search(source.partition("#")[0]):
            column = stray.start()
            hint = f"retype the line: it has the character U+{ord(stray[0]):04X}, as if pasted from a document"
        mistake = Mistake(
            self.file, line + 1, column + 1, _brief(message), hint and _brief(hint), source[: column + _LONGEST]
        )
        if mistake not in self.mistakes:  # An alias repeats the mistakes of what it stands for.
            self.mistakes.append(mistake)
        if len(self.mistakes) == _MAX_MISTAKES:
            raise InvalidConfig(self.mistakes)

    def note(self, node: Node, message: str, hint: str | None) -> None:
        self.note_at(node.start_mark.line, node.start_mark.column, message, hint)

    def entries(self, node: Node | None, what: str, example: str) -> list[tuple[Node, Node]]:
        """A mapping's keys and values, each key once."""
        if node is None or is_empty(node):
            return []
        if not isinstance(node, MappingNode):
            self.note(node, f"{what} must be keys with values", f"write it like {example}")
            return []
        found: dict[str, tuple[Node, Node]] = {}
        for key, value in node.value:
            if not isinstance(key, ScalarNode):
                self.note(key, "a key must be a plain word", f"write it like {example}")
            elif key.value in found:
                first = found[key.value][0].start_mark.line + 1
                self.note(key, f'"{key.value}" is already set on line {first}', "keep one of the two")
            else:
                found[key.value] = key, value
        if merge := found.pop("<<", None):
            for other in merge[1].value if isinstance(merge[1], SequenceNode) else [merge[1]]:
                for key, value in self.entries(other, what, example):
                    found.setdefault(key.value, (key, value))
        return list(found.values())

    def fields(self, node: Node | None, what: str, known: Collection[str], example: str) -> "Fields":
        fields = Fields(self)
        for key, value in self.entries(node, what, example):
            if key.value not in known:
                self.note(key, f'"{key.value}" is not a setting of {what}', suggestion(key.value, known))
                fields.has_faulty_key = True
            elif is_blank(value) and key.value not in _SECTIONS:
                self.note(key, f'"{key.value}" has no value', "give it one, or remove it")
                fields.has_faulty_key = True
            elif not is_empty(value):
                fields.nodes[key.value] = value
        return fields

    def items(self, node: Node | None, what: str, example: str) -> list[Node]:
        if node is None:
            return []
        if not isinstance(node, SequenceNode):
            self.note(node, f"{what} must be a list", f"write it like {example}")
            return []
        return list(node.value)

    def value(self, node: Node, parse: Callable[[str], T]) -> T | None:
        if not isinstance(node, ScalarNode):
            self.note(node, "a single value belongs here", 'remove the brackets, or quote a value that ends in ":"')
            return None
        try:
            return parse(node.value.strip())
        except Refused as refusal:
            self.note(node, refusal.message, refusal.hint)
            return None


class Fields:
    """The settings of one mapping."""

    def __init__(self, document: Document) -> None:
        self._document = document
        self.nodes: dict[str, Node] = {}
        self.has_faulty_key = False

    def get(self, key: str, parse: Callable[[str], T]) -> T | None:
        return self._document.value(self.nodes[key], parse) if key in self.nodes else None

    def note(self, key: str, message: str, hint: str) -> None:
        self._document.note(self.nodes[key], message, hint)

    def gave(self, item: T) -> T:
        """Notes that this part of the config was read here, so that a conflict in it can be pointed at."""
        self._document.origins.append((item, self))
        return item

    def lacks(self, key: str) -> bool:
        """Whether to complain of a missing key. A misspelt or blank one has had its complaint."""
        return key not in self.nodes and not self.has_faulty_key

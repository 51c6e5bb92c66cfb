"""Holds a YAML file as nodes with positions, and collects the mistakes that are found in it."""

import re
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import TypeVar

from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import Reader, ReaderError

from appliance.config.syntax.composer import Excess, compose
from appliance.config.syntax.nodes import MappingNode, Node, ScalarNode, SequenceNode, Tree, is_empty
from appliance.core.errors import Refused
from appliance.core.secrets import hide_secrets
from appliance.core.text import plain

T = TypeVar("T")

MAX_FILE_SIZE = 16 * 2**20
_MAX_MISTAKES = 100
_EXCERPT_WIDTH = 72
_LONGEST = 300
_PASTED = re.compile("[\u00a0\u200b\u2018\u2019\u201c\u201d\u2013\u2014\u2212\u3000\ufeff\uff01-\uff5e]")


@dataclass(frozen=True, slots=True)
class Mistake:
    file: str
    line: int  # Lines and columns count from 1.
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


class _Decoder(Reader):
    def check_printable(self, data: str) -> None:
        """Accepts control characters, so that the parser finds them later and can report their position."""


def within_size(raw: bytes, file: str, most: int = MAX_FILE_SIZE) -> bytes:
    if len(raw) > most:
        raise Refused(f"{file} is larger than {most >> 20} MB", "check that it is the file you meant")
    return raw


def decode(raw: bytes, file: str) -> str:
    """Returns the text of a file in UTF-8, or in UTF-16 with a byte-order mark, with Unix line ends."""
    try:
        text: str = _Decoder(within_size(raw, file)).buffer[:-1].removeprefix("\ufeff")
    except ReaderError as error:
        line = raw.count(b"\n", 0, error.position) + 1
        raise Refused(f"{file}:{line}: this line is not {error.encoding.upper()}", "save the file as UTF-8") from None
    return with_unix_line_ends(text)


def with_unix_line_ends(text: str) -> str:
    return re.sub(r"\r+\n?", "\n", text) if "\r" in text else text


def _brief(message: str) -> str:
    """Shortens a message and makes it printable. It may quote a value, and a value can be as long as the file."""
    half = _LONGEST // 2
    return plain(message if len(message) <= _LONGEST else f"{message[:half]}...{message[-half:]}")


class Document:
    """A parsed YAML file. If a node has the wrong shape, the methods record a mistake and treat the node as absent."""

    def __init__(self, text: str, file: str) -> None:
        self.text = text
        self.file = file
        self.mistakes: list[Mistake] = []
        self.faults = 0  # This counts every mistake that was reported, including those that an alias repeats.
        self.origins: list[tuple[object, dict[str, Node]]] = []  # parts of the config, each with the nodes of its keys
        # This caches each line's first character that looks pasted from a document, since one line can be the whole
        # file.
        self._strays: dict[int, re.Match[str] | None] = {}
        self._quotable: dict[int, str] = {}  # For the same reason, this caches each line without its secrets.
        self.tree = self._compose()

    def _compose(self) -> Tree:
        try:
            tree = compose(self.text)
        except MarkedYAMLError as error:
            self._note_syntax(error)
        except ReaderError as error:
            self.note_at(*self._place(error.position), "this is not a text character", "save the file as UTF-8 text")
        except Excess as excess:
            position, message = excess.args
            self.note_at(*self._place(position), message, "check that it is the file you meant")
        except (AssertionError, ValueError, OverflowError):
            # The parser raises these for an unusual %YAML line or escape sequence.
            self.note_at(0, 0, "the file is not valid YAML", "look for a stray % line or backslash")
        else:
            return tree
        raise InvalidConfig(self.mistakes)

    def forget_origins(self) -> None:
        while self.origins:
            self.origins.pop()

    def dismantle(self) -> None:
        """Frees the nodes one by one, because freeing millions in one step would block all other threads."""
        self.forget_origins()
        nodes = [self.tree.root]
        while nodes:
            node = nodes.pop()
            if isinstance(node, SequenceNode):
                nodes += node.value
                node.value.clear()
            elif isinstance(node, MappingNode):
                nodes += (value for _, value in node.value if not isinstance(value, ScalarNode))
                node.value.clear()

    def _note_syntax(self, error: MarkedYAMLError) -> None:
        # For a wrongly indented block after | or >, the parser gives a context but no problem.
        mark, problem = error.problem_mark or error.context_mark, error.problem or error.context
        if error.context_mark and ("quoted" in error.context or "simple key" in error.context):
            mark = error.context_mark  # This is where the quote or key began. The parser gave up much later.
        pasted = (line for line in range(mark.line + 1) if self._stray(line))
        if (line := next(pasted, None)) is not None:
            self.note_at(line, 0, "not valid YAML", None)
        elif self._source(mark.line).startswith("```"):
            self.note_at(mark.line, 0, "this is Markdown, not YAML", "remove the lines that start with ```")
        elif "\t" in self._source(mark.line):
            # The parser stops at the first tab, but there are probably more, so all of them are reported.
            for line, source in enumerate(self._lines[mark.line :], mark.line):
                if line == mark.line or "\t" in source.partition("#")[0]:
                    self.note_at(line, source.index("\t"), "YAML allows no tab here", "use spaces")
        elif "another document" in problem:
            self.note_at(mark.line, mark.column, "a second document starts here", "remove this line")
        else:
            hint = 'check the indentation, brackets and quotes here and just above; a key needs ": " after it'
            self.note_at(mark.line, mark.column, f"not valid YAML: {problem}", hint)

    @cached_property
    def _lines(self) -> list[str]:
        return self.text.split("\n")

    @cached_property
    def _line_starts(self) -> list[int]:
        return list(accumulate((len(line) + 1 for line in self._lines), initial=0))

    def _place(self, position: int) -> tuple[int, int]:
        """Returns the line and the column of a position, both counted from 0."""
        line = bisect_right(self._line_starts, position) - 1
        return line, position - self._line_starts[line]

    def _stray(self, line: int) -> re.Match[str] | None:
        if line not in self._strays:
            self._strays[line] = _PASTED.search(self._source(line).partition("#")[0])
        return self._strays[line]

    def _source(self, line: int) -> str:
        return self._lines[line] if line < len(self._lines) else ""

    def note_at(self, line: int, column: int, message: str, hint: str | None) -> None:
        self.faults += 1
        if line not in self._quotable:
            self._quotable[line] = hide_secrets(self._source(line))
        source, message = self._quotable[line], hide_secrets(_brief(message))
        if stray := self._stray(line):
            column = stray.start()
            hint = f"retype the line: it has the character U+{ord(stray[0]):04X}, as if pasted from a document"
        mistake = Mistake(self.file, line + 1, column + 1, message, hint and _brief(hint), source[: column + _LONGEST])
        if mistake not in self.mistakes:  # An alias repeats the mistakes of the node that it refers to.
            self.mistakes.append(mistake)
        if len(self.mistakes) == _MAX_MISTAKES:
            raise InvalidConfig(self.mistakes)

    def report(self, node: Node, message: str, hint: str | None) -> None:
        self.note_at(*self._place(node.start), message, hint)

    def entries(self, node: Node | None, what: str, example: str) -> list[tuple[Node, Node]]:
        """Returns a mapping's keys and values, including those merged in with <<. A repeated key is a mistake."""
        if node is None or is_empty(node):
            return []
        if not isinstance(node, MappingNode):
            self.report(node, f"{what} must be keys with values", f"write it like {example}")
            return []
        found: dict[str, tuple[Node, Node]] = {}
        for key, value in node.value:
            if not isinstance(key, ScalarNode):
                self.report(key, "a key must be a plain word", f"write it like {example}")
            elif key.value in found:
                first = self._place(found[key.value][0].start)[0] + 1
                self.report(key, f'"{key.value}" is already set on line {first}', "keep one of the two")
            else:
                found[key.value] = key, value
        if merge := found.pop("<<", None):
            for other in merge[1].value if isinstance(merge[1], SequenceNode) else [merge[1]]:
                for key, value in self.entries(other, what, example):
                    found.setdefault(key.value, (key, value))
        return list(found.values())

    def items(self, node: Node | None, what: str, example: str) -> list[Node]:
        if node is None:
            return []
        if not isinstance(node, SequenceNode):
            self.report(node, f"{what} must be a list", f"write it like {example}")
            return []
        return list(node.value)

    def one_or_more(self, node: Node | None, what: str, example: str) -> list[Node]:
        return [node] if isinstance(node, ScalarNode) else self.items(node, what, example)

    def value(self, node: Node, parse: Callable[[str], T]) -> T | None:
        if not isinstance(node, ScalarNode):
            self.report(node, "a single value belongs here", 'remove the brackets, or quote a value that ends in ":"')
            return None
        try:
            return parse(node.value.strip())
        except Refused as refusal:
            self.report(node, refusal.message, refusal.hint)
            return None

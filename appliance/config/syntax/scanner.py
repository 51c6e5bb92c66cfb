"""ruamel.yaml's scanner, which goes by single characters, with shortcuts over comments and the forms of `rows`.

The library's C parser is not used, since it reads another dialect: it refuses `[2001:db8::1]`, and accepts tabs.
"""

import re
from collections import deque
from typing import Any

from ruamel.yaml.scanner import Scanner
from ruamel.yaml.tokens import ScalarToken

from appliance.config.syntax.nodes import Node
from appliance.config.syntax.rows import COMMENT, read_item, read_row

_COMMENT_LINES = re.compile(f"(?:[ \n]*{COMMENT}\n){{1,1000}}")
# No config nests deeper. The composer has a limit on nesting, and must see each node that could be near it.
_DEEPEST_SHORTCUT = 7


class _RowToken(ScalarToken):
    """The parser passes it on like a scalar, with the row's node as its value."""

    id: str


class QuickScanner(Scanner):
    def __init__(self, loader: Any = None) -> None:
        super().__init__(loader)
        # For each dash that the parser is given: the items read from there on, their dashes, and one dash more.
        # That last one belongs to the item that the parser goes on to read.
        self.runs: deque[tuple[list[Node], list[int]]] = deque()

    def fetch_block_entry(self) -> None:
        reader = self.reader
        items, dashes, column = [], [reader.index], reader.column
        super().fetch_block_entry()
        while self._is_shallow() and not self.flow_level and (found := read_item(reader.buffer, dashes[-1], column)):
            items.append(found[0])
            dashes.append(found[1])
            self._skip_to(found[1] + 1)
        self.tokens[-1].end_mark = reader.get_mark()
        self.runs.append((items, dashes))

    def fetch_flow_collection_start(self, TokenClass: Any, to_push: str) -> None:  # noqa: N803
        reader = self.reader
        if not (self._is_shallow() and (row := read_row(reader.buffer, reader.index))):
            super().fetch_flow_collection_start(TokenClass, to_push)
            return
        self.save_possible_simple_key()
        self.allow_simple_key = False
        start = reader.get_mark()
        self._skip_to(row.end)
        token = _RowToken(row, False, start, reader.get_mark())
        token.id = to_push  # An error then names the bracket, as it would without this shortcut.
        self.tokens.append(token)

    def scan_to_next_token(self) -> None:
        while comments := _COMMENT_LINES.match(self.reader.buffer, self.reader.index):
            self._skip_to(comments.end())
            if not self.flow_level:
                self.allow_simple_key = True
        super().scan_to_next_token()

    def _is_shallow(self) -> bool:
        return len(self.indents) + len(self.flow_context) <= _DEEPEST_SHORTCUT

    def _skip_to(self, end: int) -> None:
        reader = self.reader
        if lines := reader.buffer.count("\n", reader.index, end):
            reader.line += lines
            reader.column = end - reader.buffer.rindex("\n", reader.index, end) - 1
        else:
            reader.column += end - reader.index
        reader.pointer = reader.index = end

"""Speeds up ruamel.yaml's scanner, which reads single characters, with shortcuts for comments and simple rows.

rows.py parses the rows. The library's C parser is not used, because it reads a different dialect: it refuses
`[2001:db8::1]`, and accepts tabs.
"""

import re
from collections import deque
from typing import Any

from ruamel.yaml.scanner import Scanner
from ruamel.yaml.tokens import ScalarToken

from appliance.config.syntax.nodes import Node
from appliance.config.syntax.rows import COMMENT, read_item, read_row

_COMMENT_LINES = re.compile(f"(?:[ \n]*{COMMENT}\n){{1,1000}}")
# No valid config nests deeper than this. Deeper nodes take no shortcut, so that the composer sees each of them and can
# enforce its limit on nesting.
_DEEPEST_SHORTCUT = 7


class _RowToken(ScalarToken):
    """A token for a whole row. The parser passes it on like a scalar, with the row's node as its value."""

    id: str


class QuickScanner(Scanner):
    def __init__(self, loader: Any = None) -> None:
        super().__init__(loader)
        # There is one entry here for each dash that the parser gets to see. It has the items that the shortcut read
        # from that dash on, and the positions of their dashes. One more position follows, for the item that the parser
        # reads next.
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

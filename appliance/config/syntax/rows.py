"""Parses the simple forms that make up most of a large config with regular expressions, which is much faster.

A row is a list or a mapping of words in brackets on one line, like `{to: default, via: 192.0.2.254}`. Each function
returns None for any other form. The text must end in a NUL, as the scanner's buffer does, so that there is always a
next character.
"""

import re

from appliance.config.syntax.nodes import MappingNode, Node, ScalarNode, SequenceNode

COMMENT = "#[^\n\r\x85\u2028\u2029]*"
# In both patterns, group 1 is the whole word. If the word is quoted, group 2 is the text between the quotes.
_KEY = re.compile(r' *(\w{1,64}|"(\w{1,64})"): +', re.ASCII)
_WORD = re.compile(r' *(\w[\w./:-]*(?<!:)|"([\w./:-]+)")', re.ASCII)
# This matches from the end of a value to the next content on a later line. Group 1 is that line's indentation.
_LINE_END = re.compile(f"(?: +(?:{COMMENT})?)?\n(?: *(?:{COMMENT})?\n){{0,100}}( *)(?![ \n#])")


def read_row(text: str, start: int) -> Node | None:
    return _list(text, start) if text[start] == "[" else _mapping(text, start) if text[start] == "{" else None


def read_item(text: str, dash: int, column: int) -> tuple[Node, int] | None:
    """Returns the list item at `dash`, and the position of the next item's dash.

    The item can be a word, a row, or a series of lines that each have a key. The last item of a list gives None.
    """
    if text[dash + 1] != " ":
        return None
    entries: list[tuple[Node, Node]] = []
    key = _KEY.match(text, dash + 1)
    key_column = key and column + key.start(1) - dash
    at = key.end() if key else dash + 2
    while (value := _value(text, at)) and (end := _LINE_END.match(text, value.end)):
        if key:
            entries.append((_scalar(key), value))
        if len(end[1]) == column and text.startswith("- ", end.end()):
            return MappingNode(entries, entries[0][0].start, end.end(), False) if key else value, end.end()
        if len(end[1]) != key_column or not (key := _KEY.match(text, end.end())):
            break
        at = key.end()
    return None


def _scalar(word: re.Match[str]) -> ScalarNode:
    start, end = word.span(1)
    return ScalarNode(word[2], start, end, '"') if word[2] else ScalarNode(word[1], start, end)


def _value(text: str, start: int) -> Node | None:
    return _scalar(word) if (word := _WORD.match(text, start)) else read_row(text, start)


def _list(text: str, start: int) -> Node | None:
    items: list[Node] = []
    at = start
    while word := _WORD.match(text, at + 1):
        items.append(_scalar(word))
        at = word.end()
        if text[at] == "]":
            return SequenceNode(items, start, at + 1, True, [item.start for item in items])
        if text[at] != ",":
            break
    return None


def _mapping(text: str, start: int) -> Node | None:
    entries: list[tuple[Node, Node]] = []
    at = start
    while (key := _KEY.match(text, at + 1)) and text[key.end()] != "{" and (value := _value(text, key.end())):
        entries.append((_scalar(key), value))
        at = value.end
        if text[at] == "}":
            return MappingNode(entries, start, at + 1, True)
        if text[at] != ",":
            break
    return None
